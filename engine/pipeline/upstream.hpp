// The call to a worker whose reply is for the client, and what follows from each way in which it can fail.
#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

struct WorkerCall {
  std::optional<ApiError> error;  // If set, nothing is sent.
  std::string_view method = "POST";
  std::string target;
  std::string headers;
  std::optional<std::string> body;  // Nothing for the client's own.
  bool streamed = false;
  bool prompt_changed = false;  // The worker gets more or less than was booked.
  Time stalled_at = kNever;     // If there is no first token by then, the KV that it waits for is given up.
};

// Whether a client's credentials are passed on to this worker.
bool gets_clients_key(const WorkerSpec& worker, const Config& config);

// Adds the request's id and the worker's key to `call`, and empties it once a reply has begun.
io::Task<Next> call_and_relay(Transaction& txn, Reservation& reservation, WorkerCall& call, ReplySink& sink);
// The same for a leg whose call asks for KV from another worker. A failure that may be the transfer's gives
// Next::replan, and does not count against the worker.
io::Task<Next> call_for_kv_and_relay(Transaction& txn, Reservation& reservation, WorkerCall& call, ReplySink& sink);
// For a call whose reply is not for the client. It adds what call_and_relay does.
io::Task<http::Fetched> call_aside(Transaction& txn, const WorkerSpec& worker, WorkerCall call, io::Cancel& cancel);
// For a call that has got no reply. It leaves the error in the sink.
Next after_fault(Transaction& txn, Reservation& reservation, io::Fault fault, ReplySink& sink);
// Sets the leg's result, and tells the router and the log.
void note_call_fault(Transaction& txn, Reservation& reservation, io::Fault fault);
void note_failed_transfer(Reservation& reader, std::string_view problem);
// When to give KV up. Its source may have lost it, and then the reader computes the prompt, which is no stall.
Time stall_time(const Incoming& incoming, Duration margin, double reply_tokens = 0);

}  // namespace kvroute
