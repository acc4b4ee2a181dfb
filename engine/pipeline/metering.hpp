// Counts what a request uses.
#pragma once

#include "engine/pipeline/relay.hpp"

namespace kvroute {

// Sees to it that nothing in the request keeps its worker from showing that.
void begin_metering(Transaction& txn);
// Books it in the usage book, in its summary and to its tenant's budget.
void settle(Transaction& txn, const Relay* relay);
void book_usage(const Transaction& txn, UsedName model, const Tally& tally);

}  // namespace kvroute
