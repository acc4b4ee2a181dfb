#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

// Whether the request gets the further attempt that the last one has asked for. It may be charged to a budget.
bool may_try_again(Transaction& txn, Next next);
// Whether another worker would get the request, were the present attempt called off.
bool could_move(const Transaction& txn);
// Whether a worker with a longer context than the present attempt's could take the request.
bool has_roomier_worker(const Transaction& txn);
// The leg's worker has taken the request, and has then failed. The request itself may be the cause.
void note_breakage(Transaction& txn, const Leg& leg);
// Whether so many servers have broken under the request that no other should get it.
bool is_taken_for_cause(const Transaction& txn);

}  // namespace kvroute
