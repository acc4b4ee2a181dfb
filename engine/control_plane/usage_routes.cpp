#include <nlohmann/json.hpp>

#include "engine/control_plane/routes.hpp"

namespace kvroute {

void add_usage_routes(ControlPlane& plane, const UsageBook& book) {
  plane.add("GET", "/v1/usage", [&book, since = io::unix_seconds()](const http::Exchange& exchange) {
    const std::optional<std::string> tenant = exchange.head.query_value("tenant");
    Json rows = Json::array();
    for (const UsageBook::Row& row : book.rows()) {
      if (tenant && row.tenant != *tenant) continue;
      rows.push_back({{"tenant", row.tenant},
                      {"model", row.model},
                      {"requests", row.used.requests},
                      {"prompt_tokens", row.used.prompt_tokens},
                      {"cached_tokens", row.used.cached_tokens},
                      {"completion_tokens", row.used.completion_tokens},
                      {"audio_seconds", row.used.audio_seconds},
                      {"estimated_requests", row.used.estimated_requests}});
    }
    return json_response({{"usage", std::move(rows)}, {"since", static_cast<std::int64_t>(since)}});
  });
}

}  // namespace kvroute
