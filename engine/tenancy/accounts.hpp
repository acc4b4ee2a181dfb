#pragma once

#include "engine/tenancy/abort_calls.hpp"
#include "engine/tenancy/token_budgets.hpp"
#include "engine/tenancy/unseen_replies.hpp"
#include "engine/tenancy/usage_book.hpp"

namespace kvroute {

// The counts by tenant and by model. They outlast reloads.
struct Accounts {
  TokenBudgets budgets;
  UsageBook usage;
  UnseenReplies unseen;
  AbortCalls aborts;
};

}  // namespace kvroute
