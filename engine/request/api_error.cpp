#include "engine/request/api_error.hpp"

#include <fmt/core.h>

#include "fingerprint/json.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {

http::Response ApiError::response() const {
  return {status, fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":"{}"}}}})",
                              json_string(message), status >= 500 ? "server_error" : "invalid_request_error",
                              param.empty() ? "null" : json_string(param), code)};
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
    case Refusal::Reason::no_worker:
      break;
  }
  return {503, "no_worker",
          model.empty() ? "No worker is available."
                        : fmt::format("No worker is available for the model '{}'.", printable(model))};
}

}  // namespace kvroute
