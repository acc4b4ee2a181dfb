#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// Of the prefill of the tests' usual prompt.
double slowness_of(const Worker& worker) {
  return worker.costs().prefill_s(0, 10'000, 0) / CostModel().prefill_s(0, 10'000, 0);
}

struct Learning : testing::Test {
  void serve(const Request& request, Duration to_first_token, const Usage& usage) {
    const BookingId booking = fleet.place(request, now).booking;
    now += to_first_token;
    if (request.streamed) fleet.first_token(booking, now);
    fleet.finish(booking, Outcome::ok, now, usage);
  }

  TestFleet fleet{"round_robin"};
  Worker& worker = fleet.put(WorkerSpec{.id = "a", .cache_tokens = 100'000});
  Time now = kStart;
};

TEST_F(Learning, a_whole_reply_without_its_counts_teaches_nothing_of_the_cache_or_the_costs) {
  Request request = prompt_of(10'000, 1);
  request.streamed = false;
  for (int i = 0; i < 20; ++i) serve(request, 20s, {.prompt_tokens = 10'000});
  EXPECT_EQ(worker.cache_tokens(), 100'000);
  EXPECT_EQ(slowness_of(worker), 1);
}

TEST_F(Learning, prefill_cost_follows_streams) {
  for (std::uint64_t i = 0; i < 20; ++i)
    serve(prompt_of(10'000, i), from_seconds(3 * CostModel().prefill_s(0, 10'000, 0)), {});
  EXPECT_NEAR(slowness_of(worker), 3, 0.15);
}

TEST_F(Learning, an_answer_that_the_engine_cached_does_not_grow_the_cache) {
  for (std::uint64_t i = 0; i < 50; ++i) serve(prompt_of(10'000, i), 400ms, {10'000, 9000});
  EXPECT_EQ(worker.cache_tokens(), 100'000);
}

TEST_F(Learning, misses_that_eviction_cannot_explain_leave_the_cache_size_alone) {
  serve(prompt_of(10'000, 1), 400ms, {10'000, 0});
  serve(prompt_of(10'000, 1), 20ms, {10'000, 9728});
  for (int i = 0; i < 100; ++i) serve(prompt_of(10'000, 1), 400ms, {10'000, 0});
  EXPECT_EQ(worker.cache_tokens(), 100'000);
}

TEST_F(Learning, a_smaller_cache_is_learned_but_not_from_a_count_that_is_always_zero) {
  const auto cycle = [this] {
    for (std::uint64_t i = 0; i < 100; ++i) serve(prompt_of(5000, i % 5), 200ms, {5000, 0});
  };
  cycle();
  EXPECT_EQ(worker.cache_tokens(), 100'000);
  serve(prompt_of(5000, 4), 20ms, {5000, 4992});
  cycle();
  EXPECT_THAT(worker.cache_tokens(), testing::AllOf(testing::Gt(15'000), testing::Lt(25'600)));
}

TEST_F(Learning, the_time_for_tokenizing_a_cached_prompt_is_a_cost_of_its_own) {
  const CostModel truth{.prompt_s = 10e-6};
  for (std::uint32_t turn = 0, cached = 0; turn < 60; ++turn) {
    const std::uint32_t tokens = 60'000 + 200 * turn;
    Request request = prompt_of(tokens, 1);
    serve(request, from_seconds(truth.prefill_s(cached, tokens, 0) + 0.014), {tokens, cached});
    cached = tokens;
  }
  EXPECT_NEAR(worker.costs().token_s, 30e-6, 3e-6);
  EXPECT_NEAR(worker.costs().prompt_s, 10e-6, 1e-6);
}

TEST_F(Learning, the_engines_own_clock_teaches_from_replies_that_are_not_streamed) {
  for (std::uint32_t i = 0; i < 5; ++i) {
    Request request = prompt_of(10'000 + 500 * i, i);
    request.streamed = false;
    serve(request, 20s, {.prefill_s = 3 * CostModel().prefill_s(0, 10'000 + 500 * i, 0), .queue_s = 10});
  }
  EXPECT_NEAR(slowness_of(worker), 3, 0.15);
}

TEST_F(Learning, nothing_is_shared_with_another_pool_or_model) {
  TestFleet pools("round_robin", "{}", {.pools = {{"slow", 1, {"round_robin"}}, {"other", 0, {"round_robin"}}}});
  const Worker& slow = pools.put(WorkerSpec{.id = "slow", .models = {"m"}});
  const Worker& other_pool = pools.put(WorkerSpec{.id = "b", .models = {"m"}, .pool = "other"});
  const Worker& other_model = pools.put(WorkerSpec{.id = "c", .models = {"n"}});
  for (std::uint32_t i = 0; i < 200; ++i) {
    Request request = prompt_of(30'000 + 3000 * (i % 5), i);
    request.model = "m";
    request.prompt.in_tokens = false;
    const BookingId booking = pools.place(request, now).booking;
    pools.first_token(booking, now += from_seconds(4e-4 * static_cast<double>(request.prompt.size) / 3));
    pools.finish(booking, Outcome::ok, now, {request.prompt.size / 3});
  }
  EXPECT_GT(slowness_of(slow), 5);
  EXPECT_EQ(std::pair(slowness_of(other_pool), slowness_of(other_model)), std::pair(1.0, 1.0));
  EXPECT_NEAR(pools.registry().token_sizes().learned(slow.pool, "m").value(), 3, 0.01);
  EXPECT_FALSE(pools.registry().token_sizes().learned(other_pool.pool, "m"));
}

TEST_F(Learning, a_worker_not_yet_measured_is_taken_to_be_like_one_that_is) {
  Worker& unmeasured = fleet.worker("b");
  unmeasured.healthy = false;
  for (std::uint64_t i = 0; i < 3; ++i) serve(prompt_of(10'000, i), 2s, {});
  EXPECT_GT(slowness_of(worker), 4);
  EXPECT_EQ(slowness_of(unmeasured), slowness_of(worker));
}

TEST_F(Learning, a_worker_that_joins_takes_the_costs_of_its_like_at_once) {
  for (std::uint64_t i = 0; i < 400; ++i) serve(prompt_of(10'000, i), 2s, {});
  Worker& joined = fleet.worker("b");
  joined.healthy = false;
  for (std::uint64_t i = 0; i < 2; ++i) serve(prompt_of(10'000, 400 + i), 2s, {});
  EXPECT_EQ(joined.costs(), worker.costs());
}

TEST_F(Learning, costs_that_are_stated_anew_replace_all_that_was_learned) {
  for (const std::uint32_t chunk : {8192, 512}) {
    const CostModel stated{.chunk_tokens = chunk};
    fleet.put(WorkerSpec{.id = "a", .costs = stated});
    for (std::uint64_t i = 0; i < 20; ++i)
      serve(prompt_of(10'000, chunk + i), from_seconds(stated.prefill_s(0, 10'000, 0) + stated.lag_s), {});
    EXPECT_EQ(worker.costs(), stated);
  }
}

TEST_F(Learning, a_starved_worker_gets_another_chance) {
  Worker& starved = fleet.worker("b");
  std::uint64_t content = 0;
  const auto serve_alone = [&](const Worker& only, int count, Duration time) {
    for (Worker* each : {&worker, &starved}) each->healthy = each == &only;
    for (int i = 0; i < count; ++i) serve(prompt_of(10'000, ++content), time, {});
  };
  serve_alone(worker, 20, 400ms);
  serve_alone(starved, 8, 4s);
  EXPECT_GT(slowness_of(starved), 8 * slowness_of(worker));
  serve_alone(worker, 500, 400ms);
  EXPECT_EQ(starved.costs(), worker.costs());
}

TEST_F(Learning, a_prompt_that_was_not_all_seen_teaches_nothing) {
  for (int i = 0; i < 5; ++i)
    serve({.prompt = {.size = 24'000, .is_partly_unseen = true}, .streamed = true}, 9s, {.prompt_tokens = 9000});
  EXPECT_FALSE(fleet.registry().token_sizes().learned(0, ""));
  EXPECT_EQ(slowness_of(worker), 1);
}

TEST_F(Learning, estimates_stay_in_range_whatever_a_worker_says) {
  check_property([this] {
    const auto any_count = [] { return *rc::gen::element<std::uint32_t>(0, 1, 5000, UINT32_MAX); };
    Request request = prompt_of(20'000, static_cast<std::uint64_t>(any_below(8)));
    request.prompt.in_tokens = false;
    const std::uint32_t prompt_tokens = any_count();
    const Usage usage{prompt_tokens, any_count()};
    serve(request, std::chrono::milliseconds(any_count()) / 1000, usage);
    RC_ASSERT(worker.cache_tokens() >= 100U);
    RC_ASSERT(worker.cache_tokens() <= 1'600'000U);
    RC_ASSERT(slowness_of(worker) > 0.0);
    RC_ASSERT(std::isfinite(slowness_of(worker)));
    const double bytes = fleet.registry().token_sizes().learned(0, "").value_or(4);
    RC_ASSERT(bytes >= 0.4999);
    RC_ASSERT(bytes <= 16.001);
  });
}

}  // namespace
}  // namespace kvroute
