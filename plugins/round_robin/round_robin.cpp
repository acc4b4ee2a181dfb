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
      if (next == KVR_NONE || last_turn_[context.worker(i)] < last_turn_[context.worker(next)]) next = i;
    }
    return kvr::place(next);
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    last_turn_[context.worker(placement.worker)] = ++turns_;
  }
  void node_joined(std::uint32_t kind, const kvr_node& node) { last_turn_.joined(kind, node); }

 private:
  std::uint64_t turns_ = 0;
  kvr::PerWorker<std::uint64_t> last_turn_;
};

}  // namespace

KVR_STRATEGY(RoundRobin, "round_robin", "Workers take turns")
