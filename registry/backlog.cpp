#include "registry/backlog.hpp"

#include <algorithm>

namespace kvroute {

void Backlog::add(const Prefill& prefill, Time now) {
  if (prefills_.empty()) oldest_since_ = now;
  prefills_.push_back(prefill);
  tokens_ += prefill.tokens;
  booked_s_ += prefill.seconds;
}

void Backlog::remove(std::uint64_t id, Time now) {
  const auto found = std::ranges::lower_bound(prefills_, id, {}, &Prefill::id);
  if (found == prefills_.end() || found->id != id) return;
  if (found == prefills_.begin()) oldest_since_ = now;
  tokens_ -= found->tokens;
  booked_s_ = prefills_.size() == 1 ? 0 : booked_s_ - found->seconds;
  prefills_.erase(found);
}

double Backlog::remaining_s(Time now) const {
  return prefills_.empty() ? 0
                           : booked_s_ - std::min(to_seconds(now - oldest_since_), 0.95 * prefills_.front().seconds);
}

}  // namespace kvroute
