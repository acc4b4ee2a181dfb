#include "engine/pipeline/budget.hpp"

#include "base/text.hpp"
#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {
namespace {

constexpr double kTokensForSecondOfAudio = 10;
constexpr double kTokensChargedAhead = 128;
// A client that is told of a wait up to this is asked back after a minute, and told the rest then.
constexpr std::chrono::minutes kLongestShortWait(5);

TokenBudgets::Account account_of(const Principal& who) {
  return {who.name, who.policy->tokens_per_minute, who.is_listed};
}

// As OpenAI writes one: 250ms, 1.5s or 6m0s.
std::string duration_text(Duration duration) {
  const auto ms = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  if (ms > 0 && ms < 1000) return fmt::format("{}ms", ms);
  const double seconds = static_cast<double>(ms % 60'000) / 1000;
  return ms < 60'000 ? fmt::format("{:g}s", seconds) : fmt::format("{}m{:g}s", ms / 60'000, seconds);
}

}  // namespace

std::optional<ApiError> charge(Transaction& txn, ReplySink& sink) {
  const Request& request = txn.scan.request;
  const std::uint64_t limit = txn.who.policy->tokens_per_minute;
  if (!request.has_prefill || limit == 0) return std::nullopt;
  const double prompt =
      static_cast<double>(request.prompt.size) / (request.prompt.in_tokens ? 1 : TokenSizes::kDefault);
  const TokenBudgets::Need need{std::max(prompt, 1.0), txn.route.writes_tokens() ? txn.scan.replies() : 0,
                                request.max_tokens != 0 ? request.max_tokens : HUGE_VAL};
  const TokenBudgets::Verdict verdict = txn.services.accounts.budgets.take(account_of(txn.who), need, io::now());
  sink.add_header("x-ratelimit-limit-tokens", std::to_string(limit));
  sink.add_header("x-ratelimit-remaining-tokens", std::to_string(verdict.remaining));
  sink.add_header("x-ratelimit-reset-tokens", duration_text(verdict.reset));
  if (verdict.is_granted) {
    txn.charged = {need.prompt, verdict.taken};
    return std::nullopt;
  }
  const Duration wait = verdict.retry_after;
  return ApiError{
      429, "rate_limit_exceeded",
      fmt::format("This tenant may use {} tokens a minute and has {} left, and the request may need {:.0f}. "
                  "Try again in {}.",
                  limit, verdict.remaining, verdict.taken, duration_text(wait)),
      "", wait <= kLongestShortWait ? std::min<Duration>(wait, kLongestRetryAfter) : wait};
}

void charge_for_written(Transaction& txn, double reply_tokens) {
  if (!txn.charged || txn.charged->prompt + reply_tokens <= txn.charged->all) return;
  const double all = txn.charged->prompt + reply_tokens + kTokensChargedAhead;
  correct_charge(txn, all - std::exchange(txn.charged->all, all));
}

void settle_charge(Transaction& txn, const Consumption& used, double unseen_tokens) {
  if (!txn.charged) return;
  const double tokens = static_cast<double>(used.prompt_tokens + used.completion_tokens) + unseen_tokens +
                        kTokensForSecondOfAudio * static_cast<double>(used.audio_seconds);
  correct_charge(txn, tokens - txn.charged->all);
  if (used.requests == 0 || used.estimated_requests != 0 || !txn.route.writes_tokens()) return;
  txn.services.accounts.budgets.note_reply(account_of(txn.who),
                                           static_cast<double>(used.completion_tokens) / txn.scan.replies(), io::now());
}

void correct_charge(const Transaction& txn, double tokens) {
  if (txn.who.policy->tokens_per_minute != 0)
    txn.services.accounts.budgets.correct(account_of(txn.who), tokens, io::now());
}

}  // namespace kvroute
