// What an engine is sent for a leg: the client's own body, less the router's fields and with its knowledge in front.
#pragma once

#include "engine/pipeline/upstream.hpp"

namespace kvroute {

// The client's route and headers, for this worker. `attempt id` is that of its leg, or 0.
WorkerCall call_as_sent(const Transaction& txn, const WorkerSpec& worker, std::uint64_t attempt_id);
// For the leg whose reply the client gets. Unless the call has an error, it has a body if the leg has incoming KV.
io::Task<WorkerCall> prepare_call(Transaction& txn, Reservation& reservation, ReplySink& sink);
// Makes a body that was prepared for another worker name this one's rank.
void rename_rank(std::string& body, const Transaction& txn, const WorkerSpec& worker);

}  // namespace kvroute
