#include "engine/tenancy/token_budgets.hpp"

#include <cmath>
#include <utility>

namespace kvroute {
namespace {

constexpr std::chrono::seconds kSweepInterval(10);
// A count that an engine reports, or that a client makes it report, locks a tenant out for an hour at most.
constexpr double kLongestDebtS = 3600;
constexpr double kSoonestRetryS = 1;

}  // namespace

TokenBudgets::Bucket* TokenBudgets::bucket_of(const Account& account, Time now) {
  if (now - swept_at_ >= kSweepInterval) {
    std::erase_if(buckets_, [now](const auto& entry) { return entry.second.tokens_at(now) == 0; });
    swept_at_ = now;
  }
  std::string name(account.tenant);
  if (!account.is_listed && buckets_.size() >= kMaxTenants && !buckets_.contains(name)) return nullptr;
  Bucket& bucket = buckets_[std::move(name)];
  bucket = {bucket.tokens_at(now), static_cast<double>(account.per_minute) / 60, std::max(now, bucket.at),
            bucket.usual_reply};
  bucket.tokens = std::min(bucket.tokens, kLongestDebtS * bucket.per_s);
  return &bucket;
}

void TokenBudgets::add(Bucket& bucket, const Account& account, double tokens) {
  bucket.tokens = std::clamp(bucket.tokens + tokens, 0.0, kLongestDebtS * bucket.per_s);
  ++revision_;
  if (is_publishing_) unpublished_.push_back({std::string(account.tenant), account.per_minute, tokens});
}

TokenBudgets::Verdict TokenBudgets::take(const Account& account, const Need& need, Time now) {
  const std::scoped_lock lock(mutex_);
  Bucket* bucket = bucket_of(account, now);
  if (bucket == nullptr) return {.reset = kSweepInterval, .retry_after = kSweepInterval};
  const auto limit = static_cast<double>(account.per_minute);
  const double tokens = std::min(need.tokens(bucket->usual_reply), limit);
  const double excess = bucket->tokens + tokens - limit;
  if (excess <= 0) add(*bucket, account, tokens);
  return {.is_granted = excess <= 0,
          .remaining = static_cast<std::uint64_t>(std::max(limit - bucket->tokens, 0.0)),
          .reset = from_seconds(bucket->tokens / bucket->per_s),
          .retry_after = from_seconds(std::max(excess / bucket->per_s, kSoonestRetryS)),
          .taken = tokens};
}

void TokenBudgets::correct(const Account& account, double tokens, Time now) {
  const std::scoped_lock lock(mutex_);
  if (Bucket* bucket = bucket_of(account, now)) add(*bucket, account, tokens);
}

void TokenBudgets::note_reply(const Account& account, double tokens, Time now) {
  constexpr double kWeightOfLatest = 0.25;
  const std::scoped_lock lock(mutex_);
  if (Bucket* bucket = bucket_of(account, now))
    bucket->usual_reply = std::lerp(bucket->usual_reply, tokens, kWeightOfLatest);
}

std::vector<TokenBudgets::Charge> TokenBudgets::take_charges(bool keep_publishing) {
  const std::scoped_lock lock(mutex_);
  is_publishing_ = keep_publishing;
  return std::exchange(unpublished_, {});
}

std::vector<TokenBudgets::Charge> TokenBudgets::totals(Time now) {
  const std::scoped_lock lock(mutex_);
  std::vector<Charge> totals;
  totals.reserve(buckets_.size());
  for (const auto& [tenant, bucket] : buckets_)
    totals.push_back({tenant, static_cast<std::uint64_t>(std::round(60 * bucket.per_s)), bucket.tokens_at(now), true});
  return totals;
}

void TokenBudgets::apply(const Charge& charge, Time now) {
  if (charge.per_minute == 0 || !std::isfinite(charge.tokens)) return;
  const std::scoped_lock lock(mutex_);
  if (Bucket* bucket = bucket_of({charge.tenant, charge.per_minute, false}, now)) {
    ++revision_;
    // Each router's total has the others' charges in it already.
    bucket->tokens =
        charge.is_total ? std::max(bucket->tokens, charge.tokens) : std::max(bucket->tokens + charge.tokens, 0.0);
  }
}

}  // namespace kvroute
