#include "engine/pipeline/budget.hpp"

#include "base/text.hpp"
#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {
namespace {

constexpr std::uint64_t kTokensForSecondOfAudio = 10;
constexpr double kTokensChargedAhead = 128;
// A client that is told of a wait up to this is asked back after a minute, and told the rest then.
constexpr std::chrono::minutes kLongestShortWait(5);

TokenBudgets::Account account_of(const Principal& who) {
  return {who.name, who.policy->tokens_per_minute, who.is_listed};
}

// As OpenAI writes one: 250ms, 1.5s, 6m0s or 2h6m0s.
std::string duration_text(Duration duration) {
  const auto ms = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  if (ms > 0 && ms < 1000) return fmt::format("{}ms", ms);
  std::string seconds = fmt::format("{:g}s", static_cast<double>(ms % 60'000) / 1000);
  if (ms < 60'000) return seconds;
  return fmt::format("{}{}m{}", ms < 3'600'000 ? "" : fmt::format("{}h", ms / 3'600'000), ms / 60'000 % 60, seconds);
}

// Of one of a tenant's limits.
struct LimitVerdict {
  Tally::Count cause;
  std::uint64_t limit;
  TokenBudgets::Verdict verdict;
};

// A day's excess is never paid off, so a request holds what it says that it may write. Only a short reply must fit.
LimitVerdict take_of_day(Transaction& txn, const TokenBudgets::Need& need) {
  constexpr double kLongestHeldReply = 8192;
  const std::uint64_t limit = txn.who.policy->tokens_per_day;
  const double now = io::unix_seconds();
  const double needs = std::min(need.tokens(TokenBudgets::kFirstUsualReply),
                                std::max(static_cast<double>(limit), std::ceil(need.prompt)));
  const double may_use = std::isfinite(need.limit) ? need.tokens(kLongestHeldReply) : needs;
  const DailyBudgets::Verdict verdict = txn.services.accounts.days.take(
      txn.who.used_name(), limit, static_cast<std::uint64_t>(needs), static_cast<std::uint64_t>(may_use), day_of(now));
  if (verdict.is_granted) txn.charged = {need.prompt, 0, verdict.held};
  const Duration to_midnight = from_seconds(kSecondsOfDay * (day_of(now) + 1) - now);
  return {Tally::tokens_per_day,
          limit,
          {verdict.is_granted, verdict.remaining, to_midnight, verdict.is_spent ? to_midnight : std::chrono::seconds(1),
           needs}};
}

void hold_of_day(Transaction& txn, double tokens) {
  if (txn.who.policy->tokens_per_day == 0) return;
  const auto held = static_cast<std::uint64_t>(tokens);
  txn.services.accounts.days.hold(txn.who.used_name(), std::exchange(txn.charged->of_day, held), held);
}

ApiError error_of(const LimitVerdict& refused) {
  const auto& [cause, limit, verdict] = refused;
  const Duration wait = verdict.retry_after;
  const bool is_of_day = cause == Tally::tokens_per_day;
  return {429, "rate_limit_exceeded",
          fmt::format(
              "This tenant may use {} tokens a {} and has {} left, and the request may need {:.0f}. Try again in {}.",
              limit, is_of_day ? "day" : "minute", verdict.remaining, verdict.taken, duration_text(wait)),
          "", wait <= kLongestShortWait && !is_of_day ? std::min<Duration>(wait, kLongestRetryAfter) : wait};
}

}  // namespace

std::optional<ApiError> charge(Transaction& txn, ReplySink& sink) {
  const Request& request = txn.scan.request;
  const TenantPolicy& policy = *txn.who.policy;
  if (!request.has_prefill || !policy.has_token_limit()) return std::nullopt;
  const double prompt =
      static_cast<double>(request.prompt.size) / (request.prompt.in_tokens ? 1 : TokenSizes::kDefault);
  const TokenBudgets::Need need{std::max(prompt, 1.0), txn.route.writes_tokens() ? txn.scan.replies() : 0,
                                request.max_tokens != 0 ? request.max_tokens : HUGE_VAL};
  // The one that refuses, or else the one with less left.
  LimitVerdict tightest = policy.tokens_per_day != 0 ? take_of_day(txn, need) : LimitVerdict{{}, 0, {true, UINT64_MAX}};
  if (policy.tokens_per_day == 0) txn.charged = {need.prompt};
  if (tightest.verdict.is_granted && policy.tokens_per_minute != 0) {
    const TokenBudgets::Verdict verdict = txn.services.accounts.budgets.take(account_of(txn.who), need, io::now());
    if (verdict.is_granted) txn.charged->of_minute = verdict.taken;
    if (!verdict.is_granted || verdict.remaining <= tightest.verdict.remaining)
      tightest = {Tally::tokens_per_minute, policy.tokens_per_minute, verdict};
  }
  sink.add_header("x-ratelimit-limit-tokens", std::to_string(tightest.limit));
  sink.add_header("x-ratelimit-remaining-tokens", std::to_string(tightest.verdict.remaining));
  sink.add_header("x-ratelimit-reset-tokens", duration_text(tightest.verdict.reset));
  if (tightest.verdict.is_granted) return std::nullopt;
  txn.summary.spent_limit = tightest.cause;
  return error_of(tightest);
}

void charge_for_written(Transaction& txn, double reply_tokens) {
  if (!txn.charged) return;
  const double used = txn.charged->prompt + reply_tokens, all = used + kTokensChargedAhead;
  if (used > txn.charged->of_minute) correct_charge(txn, all - std::exchange(txn.charged->of_minute, all));
  if (used > static_cast<double>(txn.charged->of_day)) hold_of_day(txn, all);
}

std::uint64_t tokens_to_charge(const Consumption& used) {
  return used.prompt_tokens + used.completion_tokens + kTokensForSecondOfAudio * used.audio_seconds;
}

void settle_charge(Transaction& txn, const Consumption& used, std::uint64_t charged_tokens) {
  if (!txn.charged) return;
  hold_of_day(txn, 0);
  correct_charge(txn, static_cast<double>(charged_tokens) - txn.charged->of_minute);
  if (txn.who.policy->tokens_per_minute == 0 || used.requests == 0 || used.estimated_requests != 0 ||
      !txn.route.writes_tokens())
    return;
  txn.services.accounts.budgets.note_reply(account_of(txn.who),
                                           static_cast<double>(used.completion_tokens) / txn.scan.replies(), io::now());
}

void correct_charge(const Transaction& txn, double tokens) {
  if (txn.who.policy->tokens_per_minute != 0 && tokens != 0)
    txn.services.accounts.budgets.correct(account_of(txn.who), tokens, io::now());
}

}  // namespace kvroute
