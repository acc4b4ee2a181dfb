#include "bench/model/worker_model.hpp"

#include <gtest/gtest.h>

namespace kvroute::bench {
namespace {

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
