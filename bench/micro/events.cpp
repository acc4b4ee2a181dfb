// What one worker's KV events cost: the events that a core takes in a second, and the memory for a block.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include "base/hash.hpp"
#include "bench/live/event_publisher.hpp"
#include "bench/live/prompt_text.hpp"
#include "bench/model/block_cache.hpp"
#include "engine/kv_events/decoder.hpp"
#include "registry/events/block_tree.hpp"
#include "registry/events/cache_mirror.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kCacheBlocks = 62'500, kBlocksPerTurn = 128, kTurnsPerSession = 20, kTurns = 3000;

// Of conversations that take a cache of a million tokens through several turnovers.
std::vector<std::string> published_batches() {
  bench::BlockCache cache(kCacheBlocks, 16);
  const auto events = std::make_shared<KvBatch>();
  cache.publish(events, Tier::gpu);
  std::vector<std::string> payloads;
  std::vector<std::uint64_t> prompt;
  for (std::size_t turn = 0; turn < kTurns; ++turn) {
    if (turn % kTurnsPerSession == 0) prompt.clear();
    for (std::size_t i = 0; i < kBlocksPerTurn; ++i) prompt.push_back(mix(mix(0, turn), i));
    cache.use(prompt, {turn + 1});
    const bench::TraceRequest added{.input_tokens = 16 * kBlocksPerTurn, .session = turn};
    const std::string text = bench::prompt_text(added, 16);
    const bench::BlockTexts texts{std::span(prompt).last(kBlocksPerTurn), text};
    payloads.push_back(bench::encode_events(std::exchange(*events, {}), {&texts, 1}, 0));
  }
  return payloads;
}

double heap_bytes() { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); }

void kv_events(benchmark::State& state) {
  const std::vector<std::string> payloads = published_batches();
  double events = 0, blocks = 0;
  while (state.KeepRunning()) {
    const double before = heap_bytes();
    PublishedBatch batch;
    BlockTree tree;
    CacheMirror mirror;
    Time now;
    for (const std::string& payload : payloads) {
      if (!decode_events(payload, batch)) return state.SkipWithError("a batch is undecodable");
      tree.apply(batch);
      mirror.apply(tree.changes(), now += std::chrono::milliseconds(100));
      mirror.expire(now);
      tree.changes().clear();
      events += static_cast<double>(batch.events.size());
      blocks += static_cast<double>(batch.hashes.size());
    }
    state.counters["bytes_per_block"] = (heap_bytes() - before) / static_cast<double>(tree.blocks());
  }
  state.counters["events"] = {events, benchmark::Counter::kIsRate};
  state.counters["blocks"] = {blocks, benchmark::Counter::kIsRate};
}
BENCHMARK(kv_events)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace kvroute
