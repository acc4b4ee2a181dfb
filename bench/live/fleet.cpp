#include "bench/live/fleet.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "bench/model/capabilities.hpp"

namespace kvroute::bench {

Fleet::Fleet(const FleetSettings& settings, const Workload& workload)
    : neighbours_{{}, {settings.workers, settings.links}} {
  io::Loop& loop = *thread_.loops().front();
  const CostModel& costs = settings.costs;
  Json config = {{"workers", Json::array()}, {"kdns", Json::array()}};
  for (std::size_t i = 0; i < settings.workers; ++i) {
    const Url url = serve(workers_.emplace_back(loop, settings, workload, sockets_, neighbours_));
    config["workers"].push_back(
        {{"id", fmt::format("worker-{}", i)},
         {"url", url.text()},
         {"control_port", url.port},
         {"cache_tokens", std::max<std::size_t>(settings.cache_tokens, 1)},
         {"costs",
          {{"step_ms", costs.step_s * 1e3},
           {"token_us", costs.token_s * 1e6},
           {"attention_ns", costs.attention_s * 1e9},
           {"decode_us", costs.decode_s * 1e6},
           {"context_ns", costs.context_s * 1e9},
           {"chunk_tokens", costs.chunk_tokens},
           {"kv_bytes_per_token", settings.kv_bytes_per_token}}},
         {"capabilities", parse_json(simulated_capabilities(i + settings.incompatible_workers >= settings.workers))}});
    if (settings.links.token_s == 0) continue;
    Json& worker = config["workers"].back();
    worker["kv_transfer"] = {{"connector", settings.prefill_workers != 0 ? "nixl" : "p2p"}, {"port", i + 1}};
    if (settings.prefill_workers != 0) worker["role"] = i < settings.prefill_workers ? "prefill" : "decode";
  }
  for (std::size_t i = 0; i < kKdnCount && !workload.documents.empty(); ++i) {
    config["kdns"].push_back({{"id", fmt::format("kdn-{}", i)},
                              {"url", serve(kdns_.emplace_back(workload, i)).text()},
                              {"capabilities", parse_json(simulated_capabilities(false))}});
  }
  config_ = to_text(config);
  thread_.start("fleet");
}

Url Fleet::serve(http::Service& service) {
  http::Server& server = servers_.emplace_back(thread_.loops(), Url{"127.0.0.1", 0}, service);
  server.start();
  return server.address();
}

}  // namespace kvroute::bench
