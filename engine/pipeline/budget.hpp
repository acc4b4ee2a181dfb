// Holds a request to its tenant's tokens_per_minute and tokens_per_day.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

class ReplySink;

// Takes an estimate from the budget. Returns the refusal if the tenant has too few tokens left.
std::optional<ApiError> charge(Transaction& txn, ReplySink& sink);
// A reply that outgrows the estimate is paid for as it goes.
void charge_for_written(Transaction& txn, double reply_tokens);
std::uint64_t tokens_to_charge(const Consumption& used);
// Corrects the estimate. Call it once, after its usage has been booked.
void settle_charge(Transaction& txn, const Consumption& used, std::uint64_t charged_tokens);
// Of the minute, for a reply that was charged before its length was known.
void correct_charge(const Transaction& txn, double tokens);

}  // namespace kvroute
