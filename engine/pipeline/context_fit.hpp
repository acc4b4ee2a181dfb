// Lowers the limit of a reply where that alone keeps a request from fitting a worker's context. The router has no
// tokenizer, so it does that unasked only where no prompt could fit, and otherwise goes by the engine's refusal.
#pragma once

#include "engine/pipeline/flow.hpp"
#include "engine/protocol/reply_limit.hpp"

namespace kvroute {

// Applies the cap of the config's `models` to a parsed request, and to its body.
void cap_reply(Transaction& txn);
// Sets txn.fit.limit for an attempt with this leg.
void fit_reply(Transaction& txn, const Leg& leg);
// The leg's worker has refused the request for its length, and the sink has that error.
Next after_too_long(Transaction& txn, const Leg& leg, const TooLong& refusal, ReplySink& sink);

}  // namespace kvroute
