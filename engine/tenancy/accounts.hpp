#pragma once

#include "engine/tenancy/abort_calls.hpp"
#include "engine/tenancy/daily_budgets.hpp"
#include "engine/tenancy/token_budgets.hpp"
#include "engine/tenancy/unseen_replies.hpp"
#include "engine/tenancy/usage_series.hpp"

namespace kvroute {

// The counts by tenant and by model. They outlast reloads.
struct Accounts {
  UsageBook usage;
  UsageSeries series;
  TokenBudgets budgets;
  DailyBudgets days{usage};
  UnseenReplies unseen;
  AbortCalls aborts;

  void book(UsedName tenant, std::string_view key, UsedName model, const Tally& tally, double unix_s) {
    usage.add(tenant, key, model, tally, day_of(unix_s));
    series.add(tenant, model, tally);
  }
};

}  // namespace kvroute
