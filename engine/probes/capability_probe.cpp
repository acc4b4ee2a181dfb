#include "engine/probes/capability_probe.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/engines/engine_kind.hpp"
#include "engine/probes/models.hpp"
#include "fingerprint/compare.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {
namespace {

using Pages = std::map<std::string_view, http::Fetched>;

// Reads the answers to a server's routes.
class Probe {
 public:
  Probe(const Pages& pages, CapabilityDraft& draft) : pages_(pages), draft_(draft) {}

  void run(const std::vector<Model>& models, const Model& base) {
    learn_text("model", "identifier", base.id);
    // Workers may list one model's names in any order, so the first is no fact.
    draft_.traits = {.model = base.id, .has_slots = engine_kind(base.engine).has_slots};
    if (!base.root.empty()) draft_.traits.stated[std::string(kModelPath)] = base.root;

    const EngineKind& kind = learn_from_pages(engine_kind(base.engine));
    draft_.engine = kind.name;
    if (kind.loads_unlisted_adapters) learn_adapters(models);
    for (const std::string_view path : kComparedPaths) {
      if (value_at(found_, path).is_null()) draft_.unlearned.emplace_back(path);
    }
    draft_.json = to_pretty_text(found_);
  }

 private:
  // "auto" and the like say that the engine chose, and not what it chose. Still, they differ from a choice by hand.
  void learn_text(const char* section, const char* key, const Json& value) {
    if (value.is_string() && !value.get_ref<const std::string&>().empty()) state(section, key, value);
    if (fmt::format("{}.{}", section, key) == kModelPath) return;  // It is no field of a capabilities file.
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

  // Returns the engine whose pages they are. A proxy may hide that in the list of models.
  const EngineKind& learn_from_pages(const EngineKind& listed) {
    const CapabilityPages pages{
        [this](std::string_view route) -> std::string_view {
          const auto page = pages_.find(route);
          return page != pages_.end() && page->second.ok() ? page->second.body : std::string_view();
        },
        [this](const char* section, const char* key, const Json& value) { learn_text(section, key, value); },
        [this](const char* section, const char* key, const Json& value) { learn_size(section, key, value); }};
    for (const EngineKind* kind : known_engines()) {
      if (kind->read_capabilities != nullptr && kind->read_capabilities(pages)) return *kind;
    }
    return listed.read_capabilities == nullptr ? listed : engine_kind(Engine::other);
  }

  void learn_adapters(const std::vector<Model>& models) {
    found_["adapters"] = Json::array();
    for (const Model& model : models) {
      if (!model.parent.empty()) found_["adapters"].push_back({{"identifier", model.id}});
    }
  }

  const Pages& pages_;
  CapabilityDraft& draft_;
  Json found_ = {{"schema_version", "1"}};
};

}  // namespace

io::Task<CapabilityDraft> probe_capabilities(const AskEngine& ask) {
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
  for (const EngineKind* kind : known_engines()) {
    if (is_known(first.engine) && kind->engine != first.engine) continue;
    for (const std::string_view route : kind->capability_routes) {
      pages[route] = co_await ask(std::string(route), "");
      draft.may_be_incomplete = draft.may_be_incomplete || pages[route].fault != io::Fault::none;
    }
  }
  Probe(pages, draft).run(models, first);
  co_return draft;
}

}  // namespace kvroute
