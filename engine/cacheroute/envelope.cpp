#include "engine/cacheroute/envelope.hpp"

#include <fmt/chrono.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/random_hex.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "engine/http/client.hpp"

namespace kvroute {
namespace {

std::uint64_t proxy_request_id(std::uint64_t serial) { return (serial - 1) % 65535 + 1; }

struct ServiceLevel {
  bool disaggregate;
  int ttft_ms, tpot_ms, end_to_end_ms;
};

// CacheRoute's own table, by the client's network.
ServiceLevel service_level(std::string_view address) {
  if (address.starts_with("10.0.")) return {false, 5000, 50, 55000};
  if (address.starts_with("192.168.")) return {false, 10000, 150, 160000};
  return {true, 15000, 200, 215000};
}

// A Proxy repeats this, and drops a trace whose flag disagrees.
bool is_sampled(const std::string& trace_id, double rate) {
  if (rate <= 0 || rate >= 1) return rate >= 1;
  const auto digest = sha256(trace_id);
  std::uint64_t first = 0;
  for (std::size_t i = 0; i < sizeof first; ++i) first = first << 8U | digest[i];
  return static_cast<double>(first) < rate * 0x1p64;
}

// For any other model, CacheRoute counts code points.
bool is_counted_in_tokens(std::string_view model) {
  const std::string name = ascii_lower(model);
  return std::ranges::any_of(std::array{"qwen", "llama", "deepseek", "gpt"},
                             [&](const char* family) { return name.find(family) != std::string::npos; });
}

std::uint64_t estimated_tokens(std::uint64_t size) { return (size + 3) / 4; }

std::string utc_now() {
  const auto micros =
      std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch())
          .count();
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:06}Z", fmt::gmtime(static_cast<std::time_t>(micros / 1'000'000)),
                     micros % 1'000'000);
}

}  // namespace

std::string Envelope::body() const {
  const ServiceLevel level = service_level(client_address);
  const bool in_tokens = is_counted_in_tokens(request.model);
  Json ids = Json::array();
  if (grant != nullptr) {
    for (const KnowledgeId& id : request.knowledge) ids.push_back(id.text);
  }
  const Json prompt_part = {{"model", request.model},
                            {"user_prompt", prompt},
                            {"token_length", in_tokens ? estimated_tokens(prompt.size()) : code_points(prompt)},
                            {"bs", 1},
                            {"max_tokens", plain.max_tokens.value_or(0)},
                            {"stream", request.streamed},
                            {"temperature", plain.temperature},
                            {"top_p", plain.top_p}};
  const Json service = {{"Enable_PD_Disaggregation", level.disaggregate},
                        {"Enable_know_injection", inject},
                        {"Injection_type", as_kv() ? "kvcache" : "text"},
                        {"Enable_compress", true},
                        {"Compress_factor", 0.3},
                        {"Enable_security", false},
                        {"Knowledge_block_num", top_k},
                        {"Knowledge_List", std::move(ids)},
                        {"Knowledge_length", in_tokens ? estimated_tokens(knowledge_length) : knowledge_length},
                        {"SLO_TTFT", level.ttft_ms},
                        {"SLO_E2E", level.end_to_end_ms},
                        {"SLO_TPOT", level.tpot_ms},
                        {"Endpoint_type", route().substr(4)}};
  const Json task = {{"User_addr", client_address},
                     {"KDN_server_addr", kdn != nullptr ? kdn->url.authority() + kdn->url.path : ""},
                     {"default_know_addr", ""},
                     {"P_proxy_id", proxy.id},
                     {"P_proxy_addr", proxy.url.host},
                     {"P_proxy_port", proxy.url.port},
                     {"D_proxy_addr", ""},
                     {"D_proxy_port", 0},
                     {"prefill_instance", "0"},
                     {"decode_instance", ""},
                     {"batch_order", 0},
                     {"User_url_path", client_path}};
  return fmt::format(R"({{"Request_ID":{},"Request_type":{},"Prompt":{},"Service":{},"Task":{}}})",
                     proxy_request_id(serial), plain.request_type, to_text(prompt_part), to_text(service),
                     to_text(task));
}

std::string Envelope::headers(const ProxyConfig& config) const {
  const std::string trace_id = "trace_" + random_hex(32);
  std::string lines(http::kJsonContentType);
  http::add_header(lines, "scheduler-request-id", std::to_string(proxy_request_id(serial)));
  http::add_header(lines, "x-cacheroute-trace-version", "observability.v1");
  http::add_header(lines, "x-cacheroute-trace-id", trace_id);
  http::add_header(lines, "x-cacheroute-runtime-profile", config.runtime_profile);
  http::add_header(lines, "x-cacheroute-trace-sampled", is_sampled(trace_id, config.trace_sample_rate) ? "1" : "0");
  http::add_header(lines, "x-cacheroute-trace-created-at", utc_now());
  return lines;
}

}  // namespace kvroute
