// Writes a transaction's RequestSummary.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Call both for each attempt, with its last leg. `queued_at` is when it was planned.
void note_attempt(Transaction& txn, const Leg& leg, Duration queued_at);
void note_attempts_end(Transaction& txn, const LegResult& result, const ReplySink& sink);
// As things stand just ahead of the end of the answer.
void complete_summary(Transaction& txn, const ReplySink& sink);
// To the counters, the log, the tracer and the history.
void publish_summary(Services& services, const Config& config, RequestSummary summary);
// For a request that is answered with an error before it has a transaction.
void note_turned_away(Services& services, std::string_view path, std::string_view client, const ApiError& error,
                      const Principal& who = {});

}  // namespace kvroute
