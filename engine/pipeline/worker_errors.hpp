// What follows from an error that a worker has answered with, by its status or as an event ahead of any token.
#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

// Whether the reply is for after_error_status(). Any other goes to the client as it is.
bool may_go_elsewhere(const Transaction& txn, const Leg& leg, const http::Head& reply);
io::Task<Next> after_error_status(Transaction& txn, Reservation& reservation, http::Client::Reply& reply,
                                  ReplySink& sink);
// Nothing if the relay's error is for the client.
std::optional<Next> after_error_event(Transaction& txn, Reservation& reservation, const Relay& relay, ReplySink& sink);
// The request may be the cause, so the worker is blamed only if another serves it.
void note_suspect(Transaction& txn, Reservation& reservation);

}  // namespace kvroute
