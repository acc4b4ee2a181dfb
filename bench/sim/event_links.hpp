#pragma once

#include "bench/sim/replicas.hpp"
#include "bench/sim/setting.hpp"
#include "bench/workload/random.hpp"
#include "registry/events/block_tree.hpp"

namespace kvroute::bench {

// Carries the workers' KV events to the routers, late and with losses. A worker's number is its slot.
class EventLinks {
 public:
  EventLinks(const Setting& setting, Replicas& replicas, std::uint64_t seed);

  void subscribe(WorkerHandle worker);
  void send(std::size_t worker, const KvBatch& events, Time now);
  void deliver(Time now);
  Time next_due() const { return on_the_way_.empty() ? kNever : on_the_way_.front().due; }

 private:
  struct Link {
    WorkerHandle worker;
    BlockTree tree;
    FeedStatus status{.state = FeedStatus::State::waiting};
    bool has_lost = false;
  };
  struct Sent {
    Time due;
    std::size_t worker;
    KvBatch events;
    bool follows_gap;
  };

  void hand_over(Link& link, Time now);

  const Setting& setting_;
  Replicas& replicas_;
  Random random_;
  std::vector<Link> links_;
  std::deque<Sent> on_the_way_;
};

}  // namespace kvroute::bench
