#include "bench/workload/recorded_sessions.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "base/input_error.hpp"

namespace kvroute::bench {
namespace {

void mark_shared_blocks(std::vector<Script>& scripts) {
  constexpr std::size_t kSeveral = SIZE_MAX;
  std::unordered_map<std::uint64_t, std::size_t> owners;
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    for (const Turn& turn : scripts[i].turns) {
      for (const std::uint64_t block : turn.request.blocks) {
        if (std::size_t& owner = owners.try_emplace(block, i).first->second; owner != i) owner = kSeveral;
      }
    }
  }
  for (Script& script : scripts) {
    for (Turn& turn : script.turns) {
      turn.shared_blocks = static_cast<std::size_t>(std::ranges::count_if(
          turn.request.blocks, [&](std::uint64_t block) { return owners.at(block) == kSeveral; }));
    }
  }
}

}  // namespace

void RecordedSessions::add(dom::object line) {
  TraceRequest request = reader_.read(line);
  request.blocks.resize(request.input_tokens / block_tokens_);
  if (!is_bailians(line)) request.at_s /= 1000;
  request.calls_tool = text(line, "stop") == "tool_use";
  const double took_s = has_field(line, "duration_ms") ? number(line, "duration_ms", 1e12, false) / 1000
                                                       : kAssumedTokenS * request.output_tokens;
  lines_.push_back({std::move(request), took_s});
}

void RecordedSessions::add_scripts_to(Workload& workload) {
  if (lines_.empty()) return;
  if (!workload.scripts.empty()) throw InputError(workload.name + ": it mixes sessions with a recording of requests");
  workload.block_tokens = block_tokens_;
  std::stable_sort(lines_.begin(), lines_.end(),
                   [](const Line& a, const Line& b) { return a.request.at_s < b.request.at_s; });
  std::unordered_map<std::uint64_t, std::size_t> by_session, by_last_block;
  std::vector<double> ended_s;
  for (Line& line : lines_) {
    const TraceRequest& request = line.request;
    std::size_t script = workload.scripts.size();
    if (request.session != 0) {
      script = by_session.try_emplace(request.session, script).first->second;
    } else {
      const auto blocks = std::views::reverse(request.blocks);
      const auto known =
          std::ranges::find_if(blocks, [&](std::uint64_t block) { return by_last_block.contains(block); });
      if (known != blocks.end()) script = by_last_block.extract(*known).mapped();
      if (!blocks.empty()) by_last_block[blocks.front()] = script;
    }
    if (script == workload.scripts.size()) {
      workload.scripts.emplace_back();
      ended_s.push_back(request.at_s);
    }
    const double pause_s = std::max(request.at_s - std::exchange(ended_s[script], request.at_s + line.took_s), 0.0);
    workload.scripts[script].turns.push_back({.request = std::move(line.request), .pause_s = pause_s});
  }
  mark_shared_blocks(workload.scripts);
}

}  // namespace kvroute::bench
