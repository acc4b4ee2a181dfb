#include "bench/sim/event_links.hpp"

namespace kvroute::bench {

EventLinks::EventLinks(const Setting& setting, Replicas& replicas, std::uint64_t seed)
    : setting_(setting), replicas_(replicas), random_(seed) {}

void EventLinks::subscribe(WorkerHandle worker) { hand_over(links_.emplace_back(Link{worker}), Time()); }

void EventLinks::send(std::size_t worker, const KvBatch& events, Time now) {
  const bool is_lost = random_.unit() < setting_.event_loss;
  const bool follows_gap = std::exchange(links_[worker].has_lost, is_lost);
  if (!is_lost) on_the_way_.push_back({now + from_seconds(setting_.event_lag_ms / 1e3), worker, events, follows_gap});
}

void EventLinks::deliver(Time now) {
  for (; next_due() <= now; on_the_way_.pop_front()) {
    const Sent& sent = on_the_way_.front();
    Link& link = links_[sent.worker];
    if (sent.follows_gap) link.tree.forget();
    link.tree.apply(sent.events);
    link.status.state = FeedStatus::State::live;
    link.status.events += sent.events.events.size();
    link.status.tokens = link.tree.tokens();
    hand_over(link, now);
  }
}

void EventLinks::hand_over(Link& link, Time now) {
  for (Router& router : replicas_.all())
    router.update(link.worker, update::Events{link.status, link.tree.changes()}, now);
  link.tree.changes().clear();
}

}  // namespace kvroute::bench
