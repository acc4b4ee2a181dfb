#include "bench/sim/replicas.hpp"

namespace kvroute::bench {

constexpr std::chrono::milliseconds kNetwork(1);

Replicas::Replicas(const Catalog& catalog, RouterSettings settings, std::size_t count, Duration interval)
    : interval_(interval), digest_at_(count, kNever) {
  for (; routers_.size() < count; ++settings.seed, ++settings.id)
    routers_.emplace_back(catalog, settings).peers().set_publishing(count > 1 && interval != Duration());
}

void Replicas::process_queue(Time now) {
  for (std::size_t from = 0; from < routers_.size(); ++from) {
    if (now < digest_at_[from]) continue;
    digest_at_[from] = kNever;
    for (const PeerEvent& event : routers_[from].peers().take_events()) {
      for (Router& router : routers_) {
        if (&router != &routers_[from]) router.peers().apply(from, event, now, routers_[from].settings().id);
      }
    }
  }
  for (std::size_t i = 0; i < routers_.size(); ++i) {
    routers_[i].process_queue(now);
    if (!routers_[i].peers().has_events() || digest_at_[i] != kNever) continue;
    // Each has a beat of its own.
    const Duration phase = interval_ * static_cast<std::int64_t>(i) / std::ssize(routers_);
    digest_at_[i] = now + interval_ - (now.time_since_epoch() + phase) % interval_ + kNetwork;
  }
}

Time Replicas::next_wake() const {
  Time next = std::ranges::min(digest_at_);
  for (const Router& router : routers_) next = std::min(next, router.next_wake());
  return next;
}

}  // namespace kvroute::bench
