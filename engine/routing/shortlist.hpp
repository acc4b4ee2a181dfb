#pragma once

#include "engine/routing/changes.hpp"
#include "engine/routing/pools.hpp"

namespace kvroute {

// Picks a few dozen candidates out of a large pool, in time that does not grow with it. The best of that many by turns
// is nearly as free as the best of all, and the workers that hold the prompt are added by name.
class Shortlist {
 public:
  // A model's usable workers as they were a moment ago. Each is checked again when it is picked.
  struct Roster {
    Time until;
    ModelFit fit = ModelFit::none;
    const Worker* shortest = nullptr;  // By max_model_len.
    bool lengths_differ = false;
    std::bitset<kMaxPools> present;
    std::vector<std::vector<Worker*>> by_pool;
  };

  Shortlist(Registry& registry, const Changes& changes) : registry_(registry), changes_(changes) {}

  // Null if the request must be shown every worker.
  const Roster* roster_for(const Request& request, Time now);
  // Call it when a worker joins, leaves or changes.
  void fleet_changed(bool is_large);
  // Fills `out` from among `members`, which are one pool's. It can come out empty.
  void pick(std::span<Worker* const> members, ModelFit fit, const Request& request, const BlockChain& prompt,
            std::optional<std::uint32_t> awaited, Time now, std::vector<Worker*>& out);

 private:
  void make_room();

  Registry& registry_;
  const Changes& changes_;
  std::size_t sized_for_ = 0;  // Workers.
  std::map<std::string, Roster, std::less<>> rosters_;
  std::uint64_t turn_ = 0;
  std::vector<std::uint32_t> slots_;      // Scratch.
  std::vector<std::uint64_t> picked_in_;  // By slot: the last turn.
};

}  // namespace kvroute
