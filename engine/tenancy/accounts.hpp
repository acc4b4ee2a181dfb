#pragma once

#include "engine/tenancy/model_waits.hpp"
#include "engine/tenancy/token_budgets.hpp"
#include "engine/tenancy/usage_book.hpp"

namespace kvroute {

// The counts by tenant and by model. They outlast reloads.
struct Accounts {
  TokenBudgets budgets;
  UsageBook usage;
  ModelWaits waits;
};

}  // namespace kvroute
