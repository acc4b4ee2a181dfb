#include "engine/data_plane/stream_opening.hpp"
#include "engine/data_plane/usage_reader.hpp"
#include "engine/probes/engine_metrics.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

TEST(Usage, is_found_wherever_the_reply_is_cut) {
  check_property([] {
    const std::string reply = std::string(static_cast<std::size_t>(any_below(9000)), 'x') +
                              R"({"usage":{"prompt_tokens": 1234,"prompt_tokens_details":{"cached_tokens":56}}})" +
                              "\n\ndata: [DONE]\n\n";
    UsageReader reader;
    for (std::string_view rest = reply; !rest.empty();) {
      const std::string_view piece =
          rest.substr(0, static_cast<std::size_t>(any_below(rest.size() < 200 ? 9 : 3000, 1)));
      reader.take(piece);
      rest.remove_prefix(piece.size());
    }
    RC_ASSERT(reader.usage().prompt_tokens.value_or(0) == 1234U);
    RC_ASSERT(reader.usage().cached_tokens.value_or(0) == 56U);
    RC_ASSERT(reader.at_end_of_events());
  });
}

TEST(Usage, null_is_not_zero_and_a_models_words_are_not_usage) {
  const auto usage_of = [](std::string_view reply) {
    UsageReader reader;
    reader.take(reply);
    return reader.usage();
  };
  EXPECT_FALSE(usage_of(R"({"usage":{"prompt_tokens":9,"prompt_tokens_details":null}})").cached_tokens);
  EXPECT_FALSE(usage_of(R"({"content":"\"prompt_tokens\": 5"})").prompt_tokens);
  EXPECT_EQ(usage_of(R"({"timings":{"cache_n":90,"prompt_n":10}})").prompt_tokens, 100);
}

TEST(EngineMetrics, adds_up_engines_and_not_ranks) {
  const EngineMetrics vllm = read_engine_metrics(R"(# HELP vllm:num_requests_running x
vllm:num_requests_running{engine="0",model_name="a}\"b"} 2.0
vllm:num_requests_running{engine="1",model_name="m"} 3.0
vllm:num_requests_waiting_by_reason{engine="0"} 99.0
vllm:num_requests_waiting{engine="0"} 1.0
vllm:gpu_cache_usage_perc{engine="0"} 0.5
vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="100"} 1.0
vllm:cache_config_info{block_size="16",engine="1",num_gpu_blocks="None"} 1.0
vllm:lora_requests_info{max_lora="2",running_lora_adapters="new,er"} 1.7e+09
vllm:lora_requests_info{max_lora="2",running_lora_adapters="old"} 1.6e+09
)")
                                 .value();
  EXPECT_EQ(std::tie(vllm.running, vllm.waiting, vllm.kv_use, vllm.cache_tokens), std::tuple(5, 1, 0.5, 1600));
  EXPECT_THAT(vllm.running_adapters, ElementsAre("new", "er"));

  const EngineMetrics sglang =
      read_engine_metrics(
          "sglang:num_running_reqs{tp_rank=\"0\"} 4\r\nsglang:num_running_reqs{tp_rank=\"1\"} 4\r\n"
          "sglang:cache_config_info{num_pages=\"7\",page_size=\"2\"} 1\r\n")
          .value();
  EXPECT_EQ(std::tie(sglang.running, sglang.cache_tokens), std::tuple(4, 14));
  EXPECT_EQ(read_engine_metrics("llamacpp:requests_processing inf\nllamacpp:requests_deferred -3\n").value().waiting,
            0);
  EXPECT_FALSE(read_engine_metrics("<html>"));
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

TEST_F(Learning, a_reply_without_usage_teaches_nothing_of_the_cache_and_one_not_streamed_nothing_of_prefill) {
  Request request = prompt_of(10'000, 1);
  request.streamed = false;
  for (int i = 0; i < 20; ++i) serve(request, 20s, {.prompt_tokens = 10'000});
  EXPECT_EQ(worker.cache_tokens(), 100'000);
  EXPECT_EQ(worker.cost_correction.factor(), 1);
}

TEST_F(Learning, prefill_cost_follows_streams) {
  for (std::uint64_t i = 0; i < 20; ++i)
    serve(prompt_of(10'000, i), from_seconds(3 * CostModel().prefill_s(0, 10'000, 0)), {});
  EXPECT_NEAR(worker.cost_correction.factor(), 3, 0.15);
}

TEST_F(Learning, an_answer_that_the_engine_cached_does_not_grow_the_cache) {
  for (std::uint64_t i = 0; i < 50; ++i) serve(prompt_of(10'000, i), 400ms, {10'000, 9000});
  EXPECT_EQ(worker.cache_tokens(), 100'000);
}

TEST_F(Learning, twins_in_flight_teach_nothing_and_one_miss_settles_nothing) {
  const BookingId first = fleet.place(prompt_of(2000, 1)).booking;
  serve(prompt_of(2000, 1), 80ms, {2000, 0});
  fleet.finish(first, Outcome::ok, now);
  EXPECT_EQ(worker.cache_tokens(), 100'000);
  serve(prompt_of(2000, 1), 80ms, {2000, 0});
  EXPECT_THAT(worker.cache_tokens(), testing::AllOf(testing::Gt(40'000), testing::Lt(100'000)));
}

TEST_F(Learning, a_worker_not_yet_measured_is_taken_to_be_like_one_that_is) {
  Worker& unmeasured = fleet.worker("b");
  unmeasured.healthy = false;
  for (std::uint64_t i = 0; i < 3; ++i) serve(prompt_of(10'000, i), 2s, {});
  EXPECT_GT(worker.cost_correction.factor(), 4);
  EXPECT_EQ(unmeasured.cost_correction.factor(), worker.cost_correction.factor());
}

TEST_F(Learning, a_shunned_worker_gets_another_chance) {
  Worker& shunned = fleet.worker("b");
  shunned.healthy = false;
  shunned.cost_correction.start_over(10);
  for (std::uint64_t i = 0; i < 64; ++i) serve(prompt_of(10'000, i), 400ms, {});
  EXPECT_EQ(shunned.cost_correction.factor(), 1);
}

TEST_F(Learning, images_teach_nothing_of_the_token_size) {
  for (int i = 0; i < 5; ++i) serve({.prompt = {.size = 2400, .has_media = true}}, 1s, {.prompt_tokens = 6000});
  EXPECT_FALSE(fleet.registry().token_sizes().learned(""));
}

TEST(StreamOpening, comments_are_no_token_and_an_error_event_is_a_failure) {
  using enum StreamOpening::Kind;
  const auto opening_of = [](std::string_view stream) {
    StreamOpening opening;
    for (const char c : stream) opening.take({&c, 1});
    return opening.take("");
  };
  EXPECT_EQ(opening_of(": keep-alive, at some length and more\n\n: again\r\n"), not_yet);
  EXPECT_EQ(opening_of(": keep-alive\n\ndata: {\"id\":\"x\"}\n"), token);
  EXPECT_EQ(opening_of(": keep-alive\n\ndata: {\"error\": {}}\n\ndata: [DONE]\n\n"), error);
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
    RC_ASSERT(worker.cost_correction.factor() >= 0.02);
    RC_ASSERT(worker.cost_correction.factor() <= 200);
    const double bytes = fleet.registry().token_sizes().learned("").value_or(4);
    RC_ASSERT(bytes >= 0.4999);
    RC_ASSERT(bytes <= 16.001);
  });
}

}  // namespace
}  // namespace kvroute
