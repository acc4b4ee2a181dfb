#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// Answers GET /v1/models with the workers' lists and the config's names, as far as the tenant may use them, or with the
// one card of `id` if that is not empty. Workers that show their list only for a key are asked with the client's.
io::Task<http::Response> list_models(Dispatcher& dispatcher, http::Client& client, const Config& config,
                                     const Principal& who, const http::Headers& headers, std::string id);

}  // namespace kvroute
