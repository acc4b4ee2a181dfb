// What follows from an error that a worker has answered with, by its status or as an event ahead of any token.
#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

// Whether the reply is for after_error_status(). Any other goes to the client as it is.
bool may_go_elsewhere(const Transaction& txn, const Leg& leg, const http::Head& reply);
io::Task<Next> after_error_status(Transaction& txn, Reservation& reservation, http::Inbound& reply, ReplySink& sink);
// Nothing if the relay's error is for the client.
std::optional<Next> after_error_event(Transaction& txn, Reservation& reservation, const Relay& relay, ReplySink& sink);
// The request may be the cause, so the worker is blamed only if another serves it.
void note_suspect(Transaction& txn, Reservation& reservation);
// Whether an error says that the engine is full or paused. That is no fault of the worker's.
bool is_busy(const Transaction& txn, const Leg& leg, unsigned status, std::string_view message);
Next after_full_or_paused(Transaction& txn, Reservation& reservation, ReplySink& sink);
// If the message refuses the worker's rank, its server gets local ranks from now on. Returns whether it does.
bool learn_local_ranks(Transaction& txn, const WorkerSpec& worker, std::string_view message);

}  // namespace kvroute
