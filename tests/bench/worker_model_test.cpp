#include "bench/model/worker_model.hpp"

#include <gtest/gtest.h>

namespace kvroute::bench {
namespace {

// The ids of the jobs, in the order of their first tokens.
std::vector<std::uint64_t> starts_until_idle(WorkerModel& model, std::size_t& most_running) {
  std::vector<std::uint64_t> ids;
  while (model.has_work()) {
    model.begin_step();
    most_running = std::max(most_running, model.running());
    for (const WorkerModel::Started& each : model.end_step().first_tokens) ids.push_back(each.id);
  }
  return ids;
}

TEST(WorkerModel, a_request_waits_for_memory_or_the_batch_limit_and_a_short_one_passes_a_capped_prefill) {
  const std::vector<std::uint64_t> first = {1, 2, 3, 4, 5, 6}, second = {7, 8, 9};
  using Case = std::tuple<Scheduling, std::size_t, std::uint64_t>;  // The most that run, and the first to begin.
  for (const auto& [scheduling, running, earliest] :
       {Case{{}, 2, 1}, Case{{.has_memory = true}, 1, 1}, Case{{.batch_limit = 1}, 1, 1},
        Case{{.long_prefill_tokens = 512}, 2, 2}}) {
    BlockCache cache(10, 512);
    WorkerModel model({}, cache, scheduling);
    model.add({1, 6 * 512, 10, first});
    model.add({2, 3 * 512, 10, second});
    std::size_t most_running = 0;
    EXPECT_EQ(starts_until_idle(model, most_running).front(), earliest);
    EXPECT_EQ(most_running, running);
    EXPECT_EQ(cache.pinned_blocks(), 0);
  }
}

TEST(WorkerModel, a_reply_can_be_cached_behind_its_prompt) {
  const std::vector<std::uint64_t> all = {1, 2, 3};
  BlockCache cache(10, 512);
  WorkerModel model({}, cache, {.has_memory = true});
  model.add({.id = 1,
             .input_tokens = 1024,
             .output_tokens = 600,
             .blocks = std::span(all).first(2),
             .output_blocks = std::span(all).last(1)});
  std::size_t most_running = 0;
  starts_until_idle(model, most_running);
  EXPECT_EQ(cache.held_tokens(all), 3 * 512);
}

TEST(WorkerModel, prefills_in_chunks_then_decodes_and_reuses_the_prefix) {
  BlockCache cache(5, 512);
  WorkerModel model({}, cache);
  const std::vector<std::uint64_t> blocks = {1, 2, 3, 4, 5, 6};
  model.add({1, 3000, 2, blocks});
  EXPECT_DOUBLE_EQ(model.begin_step(), 6e-3 + 30e-6 * 2048 + 1e-9 * 2048 * 2048 / 2);
  EXPECT_TRUE(model.end_step().first_tokens.empty());
  EXPECT_DOUBLE_EQ(model.begin_step(), 6e-3 + 30e-6 * 952 + 1e-9 * (3000.0 * 3000 - 2048 * 2048) / 2);
  EXPECT_EQ(model.end_step().first_tokens.at(0).cached_tokens, 0);
  EXPECT_DOUBLE_EQ(model.begin_step(), 6e-3 + 30e-6 + 50e-9 * 3001);
  EXPECT_EQ(model.end_step().finished.at(0), 1);

  model.add({2, 3000, 100, blocks});
  model.begin_step();
  EXPECT_EQ(model.end_step().first_tokens.at(0).cached_tokens, 5 * 512);  // The deepest block did not fit.
  model.cancel(2);
  EXPECT_FALSE(model.has_work());
  EXPECT_DOUBLE_EQ(model.begin_step(), 6e-3);
}

}  // namespace
}  // namespace kvroute::bench
