#include "engine/probes/engine_metrics.hpp"

#include "support.hpp"

namespace kvroute {
namespace {

TEST(EngineMetrics, adds_up_engines_and_not_ranks) {
  const EngineMetrics vllm = read_engine_metrics(R"(# HELP vllm:num_requests_running x
vllm:num_requests_running{engine="0",model_name="a}\"b"} 2.0
vllm:num_requests_running{engine="1",model_name="m"} 3.0
vllm:num_requests_waiting_by_reason{engine="0"} 99.0
vllm:num_requests_waiting{engine="0"} 1.0
vllm:gpu_cache_usage_perc{engine="0"} 0.5
vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="100"} 1.0
vllm:cache_config_info{block_size="16",engine="1",num_gpu_blocks="100"} 1.0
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

TEST(EngineMetrics, an_engines_own_size_is_preferred_to_its_blocks) {
  const char* page =
      R"(vllm:cache_config_info{block_size="528",engine="4",kv_cache_size_tokens="9000",num_gpu_blocks="800"} 1
vllm:cache_config_info{block_size="528",engine="5",kv_cache_size_tokens="9000",num_gpu_blocks="800"} 1
)";
  EXPECT_EQ(read_engine_metrics(page).value().cache_tokens, 18'000);
  const EngineMetrics rank = read_engine_metrics(page, 5).value();
  EXPECT_EQ(std::tie(rank.cache_tokens, rank.block_tokens), std::tuple(9000, 528));
}

}  // namespace
}  // namespace kvroute
