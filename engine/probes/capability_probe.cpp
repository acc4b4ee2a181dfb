#include "engine/probes/capability_probe.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/http/client.hpp"
#include "engine/probes/models.hpp"
#include "engine/probes/prometheus.hpp"
#include "fingerprint/compare.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(5);
constexpr std::size_t kMaxPageBytes = 16 << 20;

class Probe {
 public:
  Probe(const Url& url, const std::string& api_key) : url_(url) { http::add_bearer(headers_, api_key); }

  CapabilityDraft run() {
    const http::Fetched listing = get("/v1/models");
    if (!listing.ok()) {
      throw std::runtime_error(fmt::format("{}/v1/models {}{}", url_.text(), listing.problem(),
                                           listing.status == 401 ? "; name its key with --api-key-env" : ""));
    }
    const Json cards = try_parse_json(listing.body);
    const std::vector<Model> models = read_models(cards);
    const auto base = std::ranges::find(models, "", &Model::parent);
    if (base == models.end()) throw std::runtime_error(url_.text() + " lists no model");
    learn_text("model", "identifier", base->id);

    CapabilityDraft draft;
    if (member(try_parse_json(base->card), "owned_by") == "llamacpp") {
      draft.engine = "llama.cpp";  // It has no route that tells more.
    } else if (learn_sglang()) {
      draft.engine = "SGLang";
    } else {
      draft.engine = learn_vllm(models) ? "vLLM" : "an unknown engine";
    }
    for (const std::string_view path : kComparedPaths) {
      if (value_at(found_, path).is_null()) draft.unlearned.emplace_back(path);
    }
    draft.json = to_pretty_text(found_);
    return draft;
  }

 private:
  http::Fetched get(std::string_view route) const {
    const http::Call call{
        .url = &url_, .method = "GET", .target = route, .headers = headers_, .deadline = io::now() + kTimeout};
    return http::fetch_and_block(call, kMaxPageBytes);
  }

  // From the first of the routes that answers; null if none does.
  Json get_json(std::initializer_list<std::string_view> routes) const {
    for (const std::string_view route : routes) {
      const http::Fetched reply = get(route);
      if (Json body = try_parse_json(reply.body); reply.ok() && body.is_object()) return body;
    }
    return nullptr;
  }

  // "auto" and the like say that the engine chose, and not what it chose.
  void learn_text(const char* section, const char* key, const Json& value) {
    if (value.is_string() && !http::is_one_of(value.get_ref<const std::string&>(), {"", "auto", "none"}))
      found_[section][key] = value;
  }

  void learn_size(const char* section, const char* key, const Json& value) {
    const Json size = Validator().integer(value).value_or(0);
    if (size.is_number_integer() && size > 0) found_[section][key] = size;
  }

  bool learn_sglang() {
    const Json model = get_json({"/model_info", "/get_model_info"});
    const Json server = get_json({"/server_info", "/get_server_info"});
    if (!model.contains("model_path") && !server.contains("tp_size")) return false;
    learn_text("model", "revision", member(server, "revision"));
    learn_text("tokenizer", "identifier", member(model, "tokenizer_path"));
    learn_text("kv_cache", "dtype", member(server, "kv_cache_dtype"));
    learn_size("kv_cache", "block_size", member(server, "page_size"));
    learn_size("parallelism", "tensor_parallel_size", member(server, "tp_size"));
    learn_size("parallelism", "pipeline_parallel_size", member(server, "pp_size"));
    learn_size("parallelism", "data_parallel_size", member(server, "dp_size"));
    return true;
  }

  bool learn_vllm(const std::vector<Model>& models) {
    const Json version = get_json({"/version"});
    if (!version.contains("version")) return false;
    learn_text("runtime", "vllm_version", version["version"]);
    found_["adapters"] = Json::array();
    for (const Model& model : models) {
      if (!model.parent.empty()) found_["adapters"].push_back({{"identifier", model.id}});
    }
    const http::Fetched metrics = get("/metrics");
    for (const MetricSample& info : find_samples(metrics.body, "vllm:cache_config_info")) {
      learn_text("kv_cache", "dtype", info.label("cache_dtype").value_or(""));
      learn_size("kv_cache", "block_size", info.label("block_size").value_or(""));
    }
    return true;
  }

  const Url& url_;
  std::string headers_;
  Json found_ = {{"schema_version", "1"}};
};

}  // namespace

CapabilityDraft probe_capabilities(const Url& url, const std::string& api_key) { return Probe(url, api_key).run(); }

}  // namespace kvroute
