#include "engine/engines/engine_kind.hpp"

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
  EXPECT_EQ(std::tie(vllm.running, vllm.waiting, vllm.kv_use, vllm.cache.gpu_tokens), std::tuple(5, 1, 0.5, 1600));
  EXPECT_THAT(vllm.running_adapters, ElementsAre("new", "er"));

  const EngineMetrics sglang =
      read_engine_metrics(
          "sglang:num_running_reqs{tp_rank=\"0\"} 4\r\nsglang:num_running_reqs{tp_rank=\"1\"} 4\r\n"
          "sglang:cache_config_info{num_pages=\"7\",page_size=\"2\"} 1\r\n")
          .value();
  EXPECT_EQ(std::tie(sglang.running, sglang.cache.gpu_tokens), std::tuple(4, 14));
  EXPECT_EQ(read_engine_metrics("llamacpp:requests_processing inf\nllamacpp:requests_deferred -3\n").value().waiting,
            0);
  EXPECT_FALSE(read_engine_metrics("<html>"));
}

TEST(EngineMetrics, an_engines_own_size_is_preferred_to_its_blocks) {
  const char* page =
      R"(vllm:cache_config_info{block_size="528",engine="4",kv_cache_size_tokens="9000",num_gpu_blocks="800"} 1
vllm:cache_config_info{block_size="528",engine="5",kv_cache_size_tokens="9000",num_gpu_blocks="800"} 1
)";
  EXPECT_EQ(read_engine_metrics(page).value().cache.gpu_tokens, 18'000);
  const EngineMetrics rank = read_engine_metrics(page, 5).value();
  EXPECT_EQ(std::tie(rank.cache.gpu_tokens, rank.cache.block_tokens), std::tuple(9000, 528));
}

TEST(EngineMetrics, host_tiers_and_hybrids_are_read) {
  const auto vllm = [](std::string_view labels, std::string_view more = "") {
    return read_engine_metrics(
               fmt::format("vllm:cache_config_info{{block_size=\"16\",num_gpu_blocks=\"200\",{}}} 1\n{}\n", labels,
                           more))
        .value()
        .cache;
  };
  const CacheShape chunked = vllm(
      "",
      R"(vllm:kv_offload_config_info{cpu_blocks_per_chunk="4",cpu_kv_cache_size_tokens="None",cpu_num_chunks="100"} 1)");
  EXPECT_EQ(std::tie(chunked.host_tokens, chunked.host_chunk_tokens), std::tuple(6400, 64));
  EXPECT_EQ(vllm("", R"(vllm:simple_kv_offload_info{capacity_blocks="500"} 1)").host_tokens, 8000);
  EXPECT_TRUE(vllm(R"(mamba_cache_mode="align",prefix_cache_retention_interval="0")").needs_checkpoints);
  EXPECT_FALSE(vllm(R"(mamba_cache_mode="align",prefix_cache_retention_interval="None")").needs_checkpoints);
  EXPECT_FALSE(
      vllm(R"(kv_cache_max_concurrency="2.27",kv_cache_size_tokens="3181",prefix_cache_retention_interval="0")")
          .needs_checkpoints);
  EXPECT_EQ(read_engine_metrics("sglang:page_size 64\n").value().cache.block_tokens, 64);
}

TEST(EngineSetup, sglang_states_its_tiers_and_the_ports_of_its_ranks) {
  const auto setup = [](const std::string& more, std::optional<std::uint32_t> rank = {}) {
    const std::string page = R"({"max_total_num_tokens": 1000, "enable_hierarchical_cache": true, "hicache_ratio": 2.0,
                                 "kv_events": {"endpoint_port_base": 5557}, )" +
                             more + "}";
    return engine_kind(Engine::sglang).read_setup(parse_json(page), rank);
  };
  const auto whole = [](const EngineSetup& each) { return each.cache.tokens_with(each.cache.gpu_tokens); };
  EXPECT_EQ(whole(setup(R"("hicache_write_policy": "write_through")")), 2000);
  EXPECT_EQ(whole(setup(R"("hicache_write_policy": "write_back")")), 3000);
  EXPECT_EQ(whole(setup(R"("hicache_host_memory_mode": "buffer_only")")), 1000);
  EXPECT_EQ(setup(R"("dp_size": 2)").events, "");
  EXPECT_EQ(setup(R"("dp_size": 2)", 1).events, "tcp://*:5558");
  EXPECT_TRUE(setup(R"("uses_mamba_radix_cache": true)").cache.needs_checkpoints);
  EXPECT_FALSE(setup(R"("enable_session_radix_cache": true)").stamps_from_body);
}

}  // namespace
}  // namespace kvroute
