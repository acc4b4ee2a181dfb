#pragma once

#include <deque>
#include <optional>

#include "bench/workload/random.hpp"
#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// The users of a closed loop: each plays one session after another, and sends a turn only once the last has ended. It
// has no clock, so the simulator and the live replay share it. An *agent* is a user's session, or one of its
// sub-agents.
class Users {
 public:
  struct Due {
    std::size_t agent;
    double after_s;
  };

  // `workload` has scripts, and must outlive this.
  Users(const Workload& workload, std::uint64_t seed) : workload_(workload), random_(seed) {}

  // Each begins at a random turn, early in a run of `run_s`. After a long time, users are mostly in long sessions,
  // which have long prompts. If `is_steady`, they begin so too, and a short run then shows what a long one would.
  std::vector<Due> start(std::size_t count, double run_s, bool is_steady = false);
  // The agent's turn that is due.
  TraceRequest request(std::size_t agent) const;
  // Its reply has ended.
  std::vector<Due> advance(std::size_t agent);

 private:
  struct Agent {
    const Script* script = nullptr;
    std::size_t turn = 0;
    std::uint64_t salt = 0;  // Keeps two plays of one script from sharing more than its tools.
    std::optional<std::size_t> parent;
    std::size_t running_subagents = 0;
  };

  Agent next_session();
  std::vector<Agent> steady_agents(std::size_t count);
  Due after_pause(std::size_t agent) const;

  const Workload& workload_;
  Random random_;
  std::vector<const Script*> unplayed_;
  std::deque<Agent> agents_;
};

}  // namespace kvroute::bench
