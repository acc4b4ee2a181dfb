// Keeps KV and a resumed stream to one epoch of the weights. The probes see a change only at their next round, so the
// engines that can be given new weights are asked again just before anything of theirs is used.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Whether the grant for the leg's incoming KV still holds.
io::Task<bool> confirm_transfer(Transaction& txn, Reservation& reader);
// Whether a plan may be run. If not, it rests on what has changed, or on a worker that has yet to be measured.
io::Task<bool> confirm_plan(Transaction& txn, ReservedPlan& legs);
// After a break: whether the weights that have written the stream so far are known.
io::Task<bool> confirm_author(Transaction& txn);
// Waits a few seconds at most, while the request could go on only with a worker that is being measured.
io::Task<> await_measurements(Transaction& txn);

// Gives the client the version of the weights that its reply is from, where a trainer may be at work.
io::Task<> label_reply(Transaction& txn, const Leg& leg, const Relay& relay, ReplySink& sink);

io::Task<bool> is_paused_now(Transaction& txn, const Leg& leg);
void note_abort(Transaction& txn, const Leg& leg);

}  // namespace kvroute
