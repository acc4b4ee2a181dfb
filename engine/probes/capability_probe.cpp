#include "engine/probes/capability_probe.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/probes/models.hpp"
#include "engine/probes/prometheus.hpp"
#include "fingerprint/compare.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {
namespace {

using Pages = std::map<std::string_view, http::Fetched>;

bool is_llama_cpp(const Model& model) { return model.engine == Engine::llama_cpp; }

// Reads the answers to a server's routes.
class Probe {
 public:
  Probe(const Pages& pages, CapabilityDraft& draft) : pages_(pages), draft_(draft) {}

  void run(const std::vector<Model>& models, const Model& base) {
    learn_text("model", "identifier", base.id);
    draft_.traits = {
        .model = base.id,
        .has_slots = is_llama_cpp(base)};  // Workers may list one model's names in any order, so the first is no fact.
    if (!base.root.empty()) draft_.traits.stated[std::string(kModelPath)] = base.root;

    if (is_llama_cpp(base)) {
      draft_.engine = "llama.cpp";
    } else if (learn_sglang()) {
      draft_.engine = "SGLang";
    } else {
      draft_.engine = learn_vllm(models) ? "vLLM" : "an unknown engine";
    }
    for (const std::string_view path : kComparedPaths) {
      if (value_at(found_, path).is_null()) draft_.unlearned.emplace_back(path);
    }
    draft_.json = to_pretty_text(found_);
  }

 private:
  // From the first of the routes that answers; null if none does.
  Json get_json(std::initializer_list<std::string_view> routes) const {
    for (const std::string_view route : routes) {
      const http::Fetched& reply = pages_.at(route);
      if (Json body = try_parse_json(reply.body); reply.ok() && body.is_object()) return body;
    }
    return nullptr;
  }

  // "auto" and the like say that the engine chose, and not what it chose. Still, they differ from a choice by hand.
  void learn_text(const char* section, const char* key, const Json& value) {
    if (value.is_string() && !value.get_ref<const std::string&>().empty()) state(section, key, value);
    if (value.is_string() && !http::is_one_of(value.get_ref<const std::string&>(), {"", "auto", "none"}))
      found_[section][key] = value;
  }

  void learn_size(const char* section, const char* key, const Json& value) {
    const Json size = Validator().integer(value).value_or(0);
    if (!size.is_number_integer() || size <= 0) return;
    found_[section][key] = size;
    state(section, key, to_text(size));
  }

  void state(const char* section, const char* key, std::string value) {
    draft_.traits.stated[fmt::format("{}.{}", section, key)] = std::move(value);
  }

  bool learn_sglang() {
    const Json model = get_json({"/model_info", "/get_model_info"});
    const Json server = get_json({"/server_info", "/get_server_info"});
    if (!model.contains("model_path") && !server.contains("tp_size")) return false;
    learn_text("model", "revision", member(server, "revision"));
    if (const std::string path = text_at(model, "model_path"); !path.empty()) state("model", "path", path);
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
    const http::Fetched& metrics = pages_.at("/metrics");
    for (const MetricSample& info : find_samples(metrics.body, "vllm:cache_config_info")) {
      learn_text("kv_cache", "dtype", info.label("cache_dtype").value_or(""));
      learn_size("kv_cache", "block_size", info.label("block_size").value_or(""));
    }
    return true;
  }

  const Pages& pages_;
  CapabilityDraft& draft_;
  Json found_ = {{"schema_version", "1"}};
};

}  // namespace

io::Task<CapabilityDraft> probe_capabilities(const AskEngine& ask) {
  static constexpr std::array kRoutes = {"/model_info",      "/get_model_info", "/server_info",
                                         "/get_server_info", "/version",        "/metrics"};
  CapabilityDraft draft;
  const http::Fetched listing = co_await ask("/v1/models", "");
  const std::vector<Model> models = read_models(try_parse_json(listing.body));
  const auto base = std::ranges::find(models, "", &Model::parent);
  draft.may_be_incomplete = listing.fault != io::Fault::none || listing.status >= 500;
  if (base == models.end()) {
    draft.problem = listing.ok() ? " lists no model"
                                 : fmt::format("/v1/models {}{}", listing.problem(),
                                               listing.status == 401 ? "; name its key with --api-key-env" : "");
    if (draft.may_be_incomplete) co_return draft;
  }
  const Model first = base != models.end() ? *base : Model();  // The other routes may need no key.
  Pages pages;
  for (const char* route : kRoutes) {
    if (is_llama_cpp(first)) break;  // It has no route that tells more.
    pages[route] = co_await ask(route, "");
    draft.may_be_incomplete = draft.may_be_incomplete || pages[route].fault != io::Fault::none;
  }
  Probe(pages, draft).run(models, first);
  co_return draft;
}

}  // namespace kvroute
