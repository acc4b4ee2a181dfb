#include "bench/workload/users.hpp"

#include <algorithm>

namespace kvroute::bench {
namespace {

constexpr double kLongestPauseS = 600;
constexpr double kBetweenSessionsS = 60;
constexpr double kLongestStartS = 600;

}  // namespace

Users::Agent Users::next_session() {
  if (unplayed_.empty()) {
    for (const Script& script : workload_.scripts) {
      if (!script.is_subagents) unplayed_.push_back(&script);
    }
  }
  std::swap(unplayed_[random_.bits() % unplayed_.size()], unplayed_.back());
  const Agent agent{.script = unplayed_.back(), .salt = random_.bits()};
  unplayed_.pop_back();
  return agent;
}

// At even steps through the time of all the sessions, laid end to end.
std::vector<Users::Agent> Users::steady_agents(std::size_t count) {
  constexpr double kUsualTokenS = 0.02;
  std::vector<Agent> turns;
  std::vector<double> ends_s = {0};
  for (const Script& script : workload_.scripts) {
    for (std::size_t i = 0; i < script.turns.size() && !script.is_subagents; ++i) {
      const Turn& turn = script.turns[i];
      turns.push_back({&script, i});
      ends_s.push_back(ends_s.back() + (i == 0 ? kBetweenSessionsS : std::min(turn.pause_s, kLongestPauseS)) +
                       kUsualTokenS * turn.request.output_tokens);
    }
  }
  std::vector<Agent> agents(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double at_s = ends_s.back() * (static_cast<double>(i) + random_.unit()) / static_cast<double>(count);
    agents[i] =
        turns[static_cast<std::size_t>(std::lower_bound(ends_s.begin() + 1, ends_s.end() - 1, at_s) - ends_s.begin()) -
              1];
    agents[i].salt = random_.bits();
  }
  return agents;
}

std::vector<Users::Due> Users::start(std::size_t count, double run_s, bool is_steady) {
  const std::vector<Agent> steady = is_steady ? steady_agents(count) : std::vector<Agent>();
  std::vector<Due> due;
  while (agents_.size() < count) {
    Agent& agent = agents_.emplace_back(is_steady ? steady[agents_.size()] : next_session());
    if (!is_steady) agent.turn = random_.bits() % agent.script->turns.size();
    due.push_back({agents_.size() - 1, random_.unit() * std::min(kLongestStartS, run_s / 12)});
  }
  return due;
}

TraceRequest Users::request(std::size_t agent) const {
  const Agent& player = agents_[agent];
  const Turn& turn = player.script->turns[player.turn];
  TraceRequest request = turn.request;
  request.session = player.salt;
  if (player.turn + 1 < player.script->turns.size()) {
    const std::vector<std::uint64_t>& next = player.script->turns[player.turn + 1].request.blocks;
    const std::size_t known = request.blocks.size();
    const std::size_t filled =
        std::min<std::size_t>((request.input_tokens + request.output_tokens) / workload_.block_tokens, next.size());
    const bool goes_on = known < filled && (known == 0 || next[known - 1] == request.blocks.back());
    for (std::size_t i = known; goes_on && i < filled; ++i) request.output_blocks.push_back(mix(next[i], player.salt));
  }
  for (std::size_t i = turn.shared_blocks; i < request.blocks.size(); ++i)
    request.blocks[i] = mix(request.blocks[i], player.salt);
  return request;
}

Users::Due Users::after_pause(std::size_t agent) const {
  return {agent, std::min(agents_[agent].script->turns[agents_[agent].turn].pause_s, kLongestPauseS)};
}

std::vector<Users::Due> Users::advance(std::size_t agent) {
  Agent& player = agents_[agent];
  if (++player.turn == player.script->turns.size()) {
    if (player.parent)
      return --agents_[*player.parent].running_subagents == 0 ? std::vector{after_pause(*player.parent)}
                                                              : std::vector<Due>();
    player = next_session();
    return {{agent, kBetweenSessionsS}};
  }
  std::vector<Due> due;
  for (const std::size_t script : player.script->turns[player.turn].subagents) {
    agents_.push_back({.script = &workload_.scripts[script], .salt = random_.bits(), .parent = agent});
    due.push_back({agents_.size() - 1, 0});
  }
  player.running_subagents = due.size();
  return due.empty() ? std::vector{after_pause(agent)} : due;
}

}  // namespace kvroute::bench
