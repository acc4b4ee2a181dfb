#include "engine/request/api_error.hpp"

#include <fmt/core.h>

#include "fingerprint/json.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {

http::Response ApiError::response() const {
  const char* type = status == 429 ? "rate_limit_error" : (status >= 500 ? "server_error" : "invalid_request_error");
  http::Response response{
      status, fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":"{}"}}}})", json_string(message),
                          type, param.empty() ? "null" : json_string(param), code)};
  if (status == 429) http::add_header(response.headers, "Retry-After", "1");
  return response;
}

ApiError error_for(const Refusal& refusal, std::string_view model) {
  switch (refusal.reason) {
    case Refusal::Reason::unknown_model:
      return {404, "model_not_found",
              fmt::format("The model '{}' does not exist. On offer: {}.", printable(model), listed(refusal.models)),
              "model"};
    case Refusal::Reason::model_required:
      return {400, "model_required", fmt::format("Name a model. On offer: {}.", listed(refusal.models)), "model"};
    case Refusal::Reason::rejected:
      return {503, "rejected", "The routing strategy rejected the request."};
    case Refusal::Reason::queue_full:
      return {429, "queue_full", "The router's queue is full. Try again shortly."};
    case Refusal::Reason::tenant_full:
      return {429, "tenant_limit", "This tenant has too many requests in flight and waiting. Try again shortly."};
    case Refusal::Reason::no_worker:
      break;
  }
  return {503, "no_worker",
          model.empty() ? "No worker is available."
                        : fmt::format("No worker is available for the model '{}'.", printable(model))};
}

}  // namespace kvroute
