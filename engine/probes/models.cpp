#include "engine/probes/models.hpp"

#include <nlohmann/json.hpp>

#include "engine/engines/engine_kind.hpp"

namespace kvroute {
namespace {

Engine engine_of(const std::string& owner) {
  for (const EngineKind* kind : known_engines()) {
    if (owner == kind->owner) return kind->engine;
  }
  return owner.empty() ? Engine::unnamed : Engine::other;
}

Model read_card(const Json& card) {
  Model model{text_at(card, "id"), text_at(card, "parent"), to_text(card), text_at(card, "root")};
  if (const Json& aliases = member(card, "aliases"); aliases.is_array()) {
    for (const Json& alias : aliases) {
      if (alias.is_string()) model.aliases.push_back(alias.get<std::string>());
    }
  }
  const Json& of_slot = member(member(card, "meta"), "n_ctx");  // llama.cpp's.
  if (const Json& length = of_slot.is_null() ? member(card, "max_model_len") : of_slot;
      length.is_number() && length >= 1)
    model.max_length = static_cast<std::uint32_t>(std::min<double>(length.get<double>(), kNoLengthLimit));
  model.engine = engine_of(text_at(card, "owned_by"));
  return model;
}

// Clients still ask for the old name, and the engine still serves it.
void undo_renaming(Model& model, const std::string& served_name) {
  Json card = try_parse_json(model.card);
  card["id"] = served_name;
  model.card = to_text(card);
  model.aliases.push_back(std::exchange(model.id, served_name));
}

}  // namespace

std::vector<Model> read_models(const Json& reply) {
  std::vector<Model> models;
  const Json& cards = member(reply, "data");
  if (!cards.is_array()) return models;
  for (const Json& card : cards) {
    if (member(card, "id").is_string()) models.push_back(read_card(card));
  }
  return models;
}

ModelList make_model_list(std::vector<Model> listed, const std::vector<std::string>& declared, bool serves_adapters,
                          const std::string& served_name) {
  if (listed.empty()) return {};
  if (!served_name.empty() && listed.front().id != served_name) undo_renaming(listed.front(), served_name);
  if (declared.empty()) {
    // No engine says whether it has a resolver of adapters.
    const bool may_load_adapters = engine_kind(listed.front().engine).loads_unlisted_adapters;
    return ModelList(std::move(listed), may_load_adapters || serves_adapters);
  }
  std::map<std::string_view, const Model*> by_id;
  for (const Model& model : listed) by_id.emplace(model.id, &model);
  std::vector<Model> models;
  for (const std::string& id : declared) {
    const auto found = by_id.find(id);
    models.push_back(found == by_id.end() ? Model{.id = id, .engine = listed.front().engine} : *found->second);
    models.back().aliases.clear();
  }
  return ModelList(std::move(models));
}

}  // namespace kvroute
