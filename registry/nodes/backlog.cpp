#include "registry/nodes/backlog.hpp"

#include <algorithm>

namespace kvroute {
namespace {

void add_to(Backlog::Sum& sum, const Backlog::Prefill& prefill) {
  sum = {sum.count + 1, sum.tokens + prefill.tokens, sum.seconds + prefill.seconds};
}

void take_from(Backlog::Sum& sum, const Backlog::Prefill& prefill) {
  sum = sum.count == 1 ? Backlog::Sum()
                       : Backlog::Sum{sum.count - 1, sum.tokens - prefill.tokens, sum.seconds - prefill.seconds};
}

}  // namespace

void Backlog::add(const Prefill& prefill, Time now) {
  if (prefills_.empty()) {
    oldest_since_ = now;
    since_is_guessed_ = false;
  }
  prefills_.push_back(prefill);
  add_to(all_, prefill);
  if (prefill.streamed) add_to(streams_, prefill);
}

std::optional<Duration> Backlog::remove(std::uint64_t id, Time now) {
  const auto found = std::ranges::lower_bound(prefills_, id, {}, &Prefill::id);
  if (found == prefills_.end() || found->id != id) return std::nullopt;
  std::optional<Duration> taken;
  if (found == prefills_.begin()) {
    if (found->streamed && !since_is_guessed_) taken = now - oldest_since_;
    oldest_since_ = std::max(now, oldest_since_);
    since_is_guessed_ = !found->streamed;
  }
  take_from(all_, *found);
  if (found->streamed) take_from(streams_, *found);
  prefills_.erase(found);
  return taken;
}

}  // namespace kvroute
