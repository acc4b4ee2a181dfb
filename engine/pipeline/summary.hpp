// Writes a session's RequestSummary.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Call both for each attempt, with its last leg. `queued_at` is when it was planned.
void note_attempt(Session& session, const Leg& leg, Duration queued_at);
void note_attempts_end(Session& session, const LegResult& result, const ReplySink& sink);
// As things stand just ahead of the end of the answer.
void complete_summary(Session& session, const ReplySink& sink);

}  // namespace kvroute
