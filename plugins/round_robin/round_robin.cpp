// Workers take turns. The one that has waited longest goes next, which is a plain rotation on a fixed fleet and stays
// even when the candidates differ from request to request, as they do with several models. O(workers) per pick.
// It ignores load and caches, so it loses wherever requests differ in size or share prefixes.
#include "kvroute/strategy.hpp"

namespace {

class RoundRobin {
 public:
  kvr::Decision select(const kvr::Context& context) const {
    std::uint32_t next = KVR_NONE;
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      if (next == KVR_NONE || last_turn(context.worker(i)) < last_turn(context.worker(next))) next = i;
    }
    return kvr::place(next);
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    last_turn_[context.worker(placement.worker).node.slot] = ++turns_;
  }

  void node_joined(std::uint32_t kind, const kvr_node& node) {
    if (kind != KVR_NODE_WORKER) return;
    if (node.slot >= last_turn_.size()) last_turn_.resize(node.slot + 1);
    last_turn_[node.slot] = 0;
  }

 private:
  std::uint64_t last_turn(const kvr_worker& worker) const { return last_turn_[worker.node.slot]; }

  std::uint64_t turns_ = 0;
  std::vector<std::uint64_t> last_turn_;  // By slot.
};

}  // namespace

KVR_STRATEGY(RoundRobin, "round_robin", "Workers take turns")
