// The way of a request: authenticate, resolve, parse, authorize, enrich, plan, run legs, finish.
// docs/architecture.md lists them.
#pragma once

#include "engine/pipeline/access.hpp"
#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Says which API the request is in, and whether a worker answers it.
Route resolve(const Config& config, const http::Head& head);
// Runs the remaining phases, for a route that goes to a worker.
io::Task<> run_pipeline(Services& services, std::shared_ptr<const Config> config, Route route, Principal who,
                        http::Client& client, http::Exchange& exchange);

// Reads the headers and the body into txn.scan. The model and the adapter are resolved before the prompt is hashed.
// A compressed body is replaced by its content, and a BOM is taken off. If it fails, the sink has the error.
io::Task<bool> parse(Transaction& txn, ReplySink& sink);
// Makes a parsed request one for another of the workers' models, whose cache is another.
io::Task<bool> parse_for(Transaction& txn, ReplySink& sink, const std::string& model);
// Plans and runs attempts until the client has a reply, or the sink has the error that it is to get.
io::Task<> make_attempts(Transaction& txn, ReplySink& sink);
// In its place, for a route that is for all. The sink gets the answer of a server that has failed, or else of any.
io::Task<> call_all_servers(Transaction& txn, ReplySink& sink);
// For a request that a client has aborted while it waited in the router.
void answer_as_aborted(const Transaction& txn, ReplySink& sink);
// Every request ends here, once, and with no booking left. The client gets the end of its answer.
io::Task<> finish(Transaction& txn, ReplySink& sink);

}  // namespace kvroute
