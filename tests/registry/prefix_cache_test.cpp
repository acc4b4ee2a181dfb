#include "registry/prefix/prefix_cache.hpp"

#include "base/hash.hpp"
#include "bench/model/block_cache.hpp"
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
      RC_ASSERT(10 * shadow.match(prompt).blocks == engine.held_tokens(prompt));
      engine.use(prompt);
      open.emplace_back(prompt, shadow.insert(prompt, 10));
      for (; !open.empty() && any_below(2) == 0; open.pop_front()) shadow.release(open.front().second, true);
      std::set<std::uint64_t> held;
      for (const auto& [blocks, hold] : open) held.insert(blocks.begin(), blocks.end());
      RC_ASSERT(shadow.active_blocks() == held.size());
    }
  });
}

TEST(PrefixCache, a_copy_of_its_contents_answers_alike) {
  check_property([] {
    PrefixCache first, second;
    for (PrefixCache* cache : {&first, &second}) cache->set_capacity(30);
    for (int step = 0; step < 30; ++step) first.release(first.insert(any_prompt(), 1), true);
    for (const Stretch& stretch : first.contents()) second.add_oldest(stretch);
    for (int step = 0; step < 30; ++step) {
      const std::vector<std::uint64_t> prompt = any_prompt();
      RC_ASSERT(first.match(prompt).blocks == second.match(prompt).blocks);
      for (PrefixCache* cache : {&first, &second}) cache->release(cache->insert(prompt, 1), true);
    }
  });
}

TEST(PrefixCache, keeps_its_accounts_with_failures_and_hashes_that_are_no_chain) {
  check_property([] {
    const auto capacity = static_cast<std::uint64_t>(any_below(30));
    PrefixCache cache;
    cache.set_capacity(capacity);
    std::vector<PrefixCache::Hold> open;
    for (int step = 0; step < 60 || !open.empty(); ++step) {
      std::vector<std::uint64_t> prompt(any_below(8));
      for (std::uint64_t& block : prompt) block = any_below(6);
      if (step < 60) open.push_back(cache.insert(prompt, any_below(3, 1)));
      for (; !open.empty() && (step >= 60 || any_below(2) == 0); open.pop_back()) {
        std::swap(open.back(), open[any_below(static_cast<int>(open.size()))]);
        cache.release(open.back(), any_below(2) == 0);
      }
      RC_ASSERT(cache.cached_tokens() <= capacity);
    }
    cache.set_capacity(0);
    RC_ASSERT(cache.active_tokens() + cache.active_blocks() + cache.contents().size() == 0U);
  });
}

TEST(PrefixCache, requests_that_fail_leave_no_trace) {
  const std::vector<std::uint64_t> old = {1, 2, 3};
  const std::vector<std::uint64_t> huge = {1, 12, 13, 14, 15, 16};
  PrefixCache cache;
  cache.set_capacity(4);
  cache.release(cache.insert(old, 1), true);
  const PrefixCache::Hold first = cache.insert(huge, 1);
  const PrefixCache::Hold second = cache.insert(huge, 1);
  EXPECT_EQ(cache.match(old).blocks, 1);
  cache.release(second, false);
  EXPECT_EQ(cache.match(huge).blocks, 4);
  cache.release(first, false);
  EXPECT_EQ(cache.match(huge).blocks, 1);
  EXPECT_EQ(cache.match(old).blocks, 3);
}

}  // namespace
}  // namespace kvroute
