#include "engine/probes/models.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

Engine engine_of(const std::string& owner) {
  if (owner == "vllm") return Engine::vllm;
  if (owner == "sglang") return Engine::sglang;
  if (owner == "llamacpp") return Engine::llama_cpp;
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

ModelList read_model_list(const Json& reply, const std::vector<std::string>& declared, bool serves_adapters) {
  std::vector<Model> listed = read_models(reply);
  if (listed.empty()) return {};
  if (declared.empty()) {
    // vLLM does not say whether it has a LoRA resolver. But it answers 404 to a name that it cannot load, whereas
    // llama.cpp and SGLang would serve that name with their base model.
    const bool is_vllm = listed.front().engine == Engine::vllm;
    return ModelList(std::move(listed), is_vllm || serves_adapters);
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
