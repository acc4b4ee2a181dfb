// The way of a request: authenticate, resolve, parse, enrich, plan, run legs, finish. docs/architecture.md draws it.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Runs before the body is read. Returns the refusal, if the client has no valid key.
std::optional<ApiError> authenticate(const Config& config, const http::Head& head);
// Says which API the request is in, and whether a worker answers it.
Route resolve(const Config& config, const http::Head& head);
// Runs the remaining phases, for a route that goes to a worker.
io::Task<> run_pipeline(Services& services, std::shared_ptr<const Config> config, Route route, http::Client& client,
                        http::Exchange& exchange);

// Reads the headers and the body into session.scan. The model and the adapter are resolved before the prompt is hashed.
// A compressed body is replaced by its content, and a BOM is taken off. If it fails, the sink has the error.
io::Task<bool> parse(Session& session, ReplySink& sink);
// Every request ends here, once, and with no booking left. The client gets the end of its answer.
io::Task<> finish(Session& session, ReplySink& sink);

}  // namespace kvroute
