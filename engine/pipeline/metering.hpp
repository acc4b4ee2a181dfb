// Counts what a request uses, against its tenant's limit and in the usage book.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Takes an estimate from the tenant's tokens_per_minute, and decides whether to ask the worker for usage. Returns the
// refusal if the tenant has too few tokens left.
std::optional<ApiError> charge(Session& session, ReplySink& sink);
// Books what the request has used, in its summary too, and corrects the estimate by that.
void settle(Session& session, const Relay* relay);

}  // namespace kvroute
