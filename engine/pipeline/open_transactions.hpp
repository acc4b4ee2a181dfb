// The requests under way on the calling thread's loop, for the events that concern many of them at once.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// The transaction leaves the list by itself.
void add_open_transaction(Transaction& txn);
// Sends the requests that have had nothing from this worker to another, where there is one, and breaks its replies off.
// It does nothing if a stream shows that the worker has been at work since `silent_since`.
void leave_frozen_worker(WorkerHandle worker, Time silent_since);
// Tells which streams are waiting for their workers' next tokens, and which of them in vain.
void survey_open_streams(Traffic& traffic);
// A client's call to abort requests.
struct Abort {
  bool is_for_all = false;  // Of `model`, if it names one. Otherwise it is for the tenant's with this `rid`.
  std::string tenant, model, rid;
  Time at;
};
// Ends those that wait in the router. The others get no further attempt, and their engines' aborts are passed on.
void abort_open_transactions(const Abort& abort);
// Ends every request with an error, since the router is about to exit.
void cut_off_open_transactions();

}  // namespace kvroute
