#include "engine/protocol/api_error.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "engine/protocol/dialect.hpp"
#include "engine/protocol/routes.hpp"

namespace kvroute {

http::Response ApiError::response(Api api) const {
  http::Response response{status, dialect_of(api).error_body(*this)};
  if (status == 429 || code == "overloaded" || code == "shutting_down" || code == "knowledge_pending" ||
      code == "model_starting" || code == "worker_busy")
    http::add_header(response.headers, "Retry-After",
                     std::to_string(std::chrono::ceil<std::chrono::seconds>(retry_after).count()));
  return response;
}

namespace {

ApiError error_without_time(const Refusal& refusal, std::string_view model) {
  switch (refusal.reason) {
    case Refusal::Reason::unknown_model:
      return {404, "model_not_found",
              fmt::format("The model '{}' does not exist. On offer: {}.", printable(model), listed(refusal.models)),
              "model"};
    case Refusal::Reason::model_required:
      return {400, "model_required", fmt::format("Name a model. On offer: {}.", listed(refusal.models)), "model"};
    case Refusal::Reason::api_not_served:  // Claude Code would hide the message of a 404.
      return {400, "api_not_served",
              fmt::format("No worker for the model '{}' has the route {}, and the router does not translate between "
                          "APIs. Use another API, or add a worker whose engine has this one.",
                          printable(model), path_of(refusal.api))};
    case Refusal::Reason::rejected:
      return {503, "rejected",
              refusal.stage.empty() ? "The routing strategy rejected the request."
                                    : fmt::format("The routing stage {} {} this request.", refusal.stage,
                                                  refusal.has_stage_failed ? "has failed on" : "allows no worker for")};
    case Refusal::Reason::filtered:
      return {
          429, "no_allowed_worker",
          fmt::format("The routing stage {} allows no worker for this request now. Try again later.", refusal.stage)};
    case Refusal::Reason::queue_full:
      return {429, "queue_full", "The router's queue is full. Try again shortly."};
    case Refusal::Reason::tenant_full:
      return {429, "tenant_limit", "This tenant has too many requests in flight and waiting. Try again shortly."};
    case Refusal::Reason::overloaded:
      return {429, "fleet_overloaded", "The workers get more requests than they can serve. Try again later."};
    case Refusal::Reason::no_room:
      return {429, "no_room",
              "The workers' caches have had no room for this prompt. Send it again, and it keeps its place."};
    case Refusal::Reason::no_model:
      return {503, "model_starting",
              fmt::format("No worker for the model '{}' has come up within its wait_s. Try again.", printable(model))};
    case Refusal::Reason::stopping:
      return {503, "shutting_down", "The router is stopping. Send the request again."};
    case Refusal::Reason::no_worker:
      break;
  }
  std::string message = "No worker is available";
  if (!model.empty()) message += fmt::format(" for the model '{}'", printable(model));
  if (refusal.labels != nullptr) {
    std::vector<std::string> labels;
    for (const auto& [name, value] : *refusal.labels) labels.push_back(fmt::format("{}={}", name, value));
    message += fmt::format(" with the labels that this tenant requires ({})", listed(labels));
  }
  message += '.';
  if (!model.empty() && !refusal.models.empty()) message += fmt::format(" On offer now: {}.", listed(refusal.models));
  return {503, "no_worker", std::move(message)};
}

}  // namespace

ApiError error_for(const Refusal& refusal, std::string_view model) {
  ApiError error = error_without_time(refusal, model);
  error.retry_after = std::clamp<Duration>(refusal.retry_after, std::chrono::seconds(1), kLongestRetryAfter);
  return error;
}

}  // namespace kvroute
