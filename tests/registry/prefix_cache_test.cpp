#include "registry/prefix_cache.hpp"

#include "bench/model/block_cache.hpp"
#include "registry/hash.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

// Prompts from a small tree, so that they often share prefixes.
std::vector<std::uint64_t> any_prompt() {
  std::vector<std::uint64_t> blocks;
  for (int depth = any_below(12); depth > 0; --depth)
    blocks.push_back(mix(blocks.empty() ? 0 : blocks.back(), any_below(5) / 3));
  return blocks;
}

TEST(PrefixCache, evicts_exactly_as_the_engine_does_and_counts_what_is_held) {
  check_property([] {
    const auto capacity = static_cast<std::size_t>(any_below(40));
    bench::BlockCache engine(capacity, 10);
    PrefixCache shadow;
    shadow.set_capacity(capacity * 10 + 9);
    std::deque<std::pair<std::vector<std::uint64_t>, PrefixCache::Hold>> open;
    for (int step = 0; step < 60; ++step) {
      const std::vector<std::uint64_t> prompt = any_prompt();
      RC_ASSERT(10 * shadow.match(prompt) == engine.held_tokens(prompt));
      engine.use(prompt);
      open.emplace_back(prompt, shadow.admit(prompt, 10));
      for (; !open.empty() && any_below(2) == 0; open.pop_front()) shadow.release(open.front().second, true);
      std::set<std::uint64_t> held;
      for (const auto& [blocks, hold] : open) held.insert(blocks.begin(), blocks.end());
      RC_ASSERT(shadow.active_blocks() == held.size());
    }
  });
}

TEST(PrefixCache, requests_that_fail_leave_no_trace) {
  const std::vector<std::uint64_t> old = {1, 2, 3};
  const std::vector<std::uint64_t> huge = {1, 12, 13, 14, 15, 16};
  PrefixCache cache;
  cache.set_capacity(4);
  cache.release(cache.admit(old, 1), true);
  const PrefixCache::Hold first = cache.admit(huge, 1);
  const PrefixCache::Hold second = cache.admit(huge, 1);
  EXPECT_EQ(cache.match(old), 1);
  cache.release(second, false);
  EXPECT_EQ(cache.match(huge), 4);
  cache.release(first, false);
  EXPECT_EQ(cache.match(huge), 1);
  EXPECT_EQ(cache.match(old), 3);
}

}  // namespace
}  // namespace kvroute
