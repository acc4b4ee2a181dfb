// Writes a transaction's RequestSummary.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Call both for each attempt, with its last leg. `queued_at` is when it was planned.
void note_attempt(Transaction& txn, const Leg& leg, Duration queued_at);
void note_attempts_end(Transaction& txn, const LegResult& result, const ReplySink& sink);
// As things stand just ahead of the end of the answer.
void complete_summary(Transaction& txn, const ReplySink& sink);

}  // namespace kvroute
