// The figures here are fitted to 355 public sessions of Claude Code; docs/agents.md says where they are.
#include "bench/workload/generators.hpp"
#include "bench/workload/random.hpp"

namespace kvroute::bench {
namespace {

constexpr std::size_t kScripts = 400;

double draw_pause_s(Random& random, bool called_tool) {
  if (!called_tool) return random.length(140, 1.6, 3600);
  return random.unit() <= 0.85 ? random.length(8, 0.7, 3600) : random.length(70, 1.3, 3600);
}

Script draw_script(Random& random, std::uint32_t tool_tokens) {
  Script script;
  TraceRequest request{.input_tokens = tool_tokens + (random.unit() <= 0.55 ? random.length(7000, 0.3, 40'000)
                                                                            : random.between(20'000, 150'000))};
  // An agent whose context is this full replaces it with a summary.
  const std::uint32_t compacts_at = random.unit() <= 0.5 ? 170'000 : 250'000;
  for (std::uint32_t left = random.length(42, 1.0, 400); left != 0; --left) {
    const std::size_t shared = tool_tokens / kBlockTokens;
    while (request.blocks.size() < request.input_tokens / kBlockTokens)
      request.blocks.push_back(request.blocks.size() < shared ? mix(mix(0, tool_tokens), request.blocks.size())
                                                              : random.bits());
    const double pause_s = draw_pause_s(random, request.calls_tool);
    request.output_tokens = random.unit() <= 0.97 ? random.length(230, 0.8, 4000) : random.length(2500, 0.7, 16'000);
    request.calls_tool = random.unit() <= 0.86;
    script.turns.push_back({request, shared, pause_s});

    request.input_tokens += request.output_tokens + random.length(300, 1.8, 40'000);
    if (request.input_tokens > compacts_at) request.input_tokens = tool_tokens + random.between(20'000, 70'000);
    // Now and then the client edits the history, and only the tools stay cached.
    if (request.blocks.size() > request.input_tokens / kBlockTokens || random.unit() <= 0.01)
      request.blocks.resize(shared);
  }
  return script;
}

}  // namespace

Workload generate_sessions(std::uint64_t seed) {
  Workload workload{"generated coding sessions"};
  Random random(seed);
  const Zipf tool_sets(60, 0.8);
  while (workload.scripts.size() < kScripts)
    workload.scripts.push_back(draw_script(random, 13'000 - 60 * tool_sets.pick(random)));
  return workload;
}

}  // namespace kvroute::bench
