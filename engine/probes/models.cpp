#include "engine/probes/models.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {

std::vector<Model> read_models(const Json& reply) {
  std::vector<Model> models;
  const Json& cards = member(reply, "data");
  if (!cards.is_array()) return models;
  for (const Json& card : cards) {
    const Json& id = member(card, "id");
    const Json& parent = member(card, "parent");
    if (!id.is_string()) continue;
    models.push_back({id.get<std::string>(), parent.is_string() ? parent.get<std::string>() : "", to_text(card)});
  }
  return models;
}

}  // namespace kvroute
