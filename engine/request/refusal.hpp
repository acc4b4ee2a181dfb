#pragma once

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Why the routing core has no plan for a request.
struct Refusal {
  enum class Reason {
    no_worker,
    unknown_model,
    model_required,
    api_not_served,
    rejected,
    queue_full,
    no_model,  // None of those that it has waited for has got a worker.
    tenant_full,
    overloaded,
    no_room,
    filtered,  // A stage leaves it no worker for now.
    stopping
  };
  Reason reason = Reason::no_worker;
  std::vector<std::string> models;  // On offer, where the model may be at fault.
  Duration retry_after = std::chrono::seconds(1);
  std::string stage;  // That has rejected or filtered it, if one has.
  bool has_stage_failed = false;
  const Labels* labels = nullptr;  // That its tenant requires, where that may be why it has no worker.
  Api api = Api::chat;             // That is not served.

  // Whether the same request may well be served later.
  bool is_for_now() const { return reason >= Reason::queue_full; }
};

}  // namespace kvroute
