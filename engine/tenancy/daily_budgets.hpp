#pragma once

#include <algorithm>

#include "base/hash.hpp"
#include "engine/tenancy/usage_book.hpp"

namespace kvroute {

// Holds each tenant to its tokens_per_day. The book has what ended requests have used, and this has what this router's
// open ones hold. Thread: any.
class DailyBudgets {
 public:
  struct Verdict {
    bool is_granted = false;
    std::uint64_t remaining = 0;
    bool is_spent = false;  // It would not fit even if the open requests came to nothing.
    std::uint64_t held = 0;
  };

  explicit DailyBudgets(const UsageBook& book) : book_(book) {}

  // A request that `needs` so many and fits holds as much of `may_use` as is free.
  Verdict take(UsedName tenant, std::uint64_t limit, std::uint64_t needs, std::uint64_t may_use, Day today) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t unspent = limit - std::min(limit, book_.charged_on(today, tenant));
    const std::uint64_t free = unspent - std::min(unspent, held_by(tenant));
    if (needs > free) return {false, free, needs > unspent};
    const std::uint64_t tokens = std::clamp(may_use, needs, free);
    if (tokens != 0) held_[hash64(tenant.text)] += tokens;
    return {true, free - tokens, false, tokens};
  }
  // What the tenant has spent, and what its open requests hold.
  std::uint64_t taken(UsedName tenant, Day today) {
    const std::scoped_lock lock(mutex_);
    return book_.charged_on(today, tenant) + held_by(tenant);
  }
  // A request that held `before` holds `after` from now on.
  void hold(UsedName tenant, std::uint64_t before, std::uint64_t after) {
    const std::scoped_lock lock(mutex_);
    const auto held = held_.try_emplace(hash64(tenant.text)).first;
    held->second += after - before;
    if (held->second == 0) held_.erase(held);
  }

 private:
  std::uint64_t held_by(UsedName tenant) const {
    const auto held = held_.find(hash64(tenant.text));
    return held == held_.end() ? 0 : held->second;
  }

  const UsageBook& book_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::uint64_t> held_;  // By a hash of the tenant's name.
};

}  // namespace kvroute
