#include "engine/pipeline/metering.hpp"

#include <cmath>

#include "base/text.hpp"

namespace kvroute {
namespace {

// For a request that states no limit of its own.
constexpr double kAssumedReplyTokens = 256;

TokenBudgets::Account account_of(const Principal& who) {
  return {who.name, who.policy->tokens_per_minute, who.is_listed};
}

double estimate(const Scan& scan) {
  const Request& request = scan.request;
  const double prompt =
      static_cast<double>(request.prompt.size) / (request.prompt.in_tokens ? 1 : TokenSizes::kDefault);
  const double assumed = request.generates ? kAssumedReplyTokens : 0;
  return std::ceil(std::max(prompt, 1.0)) + scan.replies() * (request.max_tokens != 0 ? request.max_tokens : assumed);
}

// As OpenAI writes one: 250ms, 1.5s or 6m0s.
std::string duration_text(Duration duration) {
  const auto ms = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  if (ms > 0 && ms < 1000) return fmt::format("{}ms", ms);
  const double seconds = static_cast<double>(ms % 60'000) / 1000;
  return ms < 60'000 ? fmt::format("{:g}s", seconds) : fmt::format("{}m{:g}s", ms / 60'000, seconds);
}

// A reply that is not streamed shows nothing of itself if its client leaves, so its length follows from the time.
std::uint64_t tokens_written_unseen(const Scan& scan, const Session::Served& served) {
  const Request& request = scan.request;
  if (request.streamed || !request.generates || served.step_s <= 0) return 0;
  const double steps = std::max(to_seconds(io::now() - served.writes_from), 0.0) / served.step_s;
  return static_cast<std::uint64_t>(scan.replies() *
                                    std::min(steps, request.max_tokens != 0 ? request.max_tokens : HUGE_VAL));
}

// A reply that has been cut short may state the usage of its beginning, or none.
Consumption consumption_of(const Session::Served& served, const Relay* relay) {
  const Usage usage = relay != nullptr ? relay->facts().usage : Usage();
  const bool is_whole = relay != nullptr && relay->result().outcome == Outcome::ok;
  Consumption used{
      .requests = 1,
      .estimated_requests = is_whole && usage.prompt_tokens ? 0U : 1U,
      .prompt_tokens = usage.prompt_tokens.value_or(served.tokens),
      .cached_tokens = usage.cached_tokens.value_or(is_whole && usage.prompt_tokens ? 0 : served.cached_tokens),
      .completion_tokens = usage.output_tokens.value_or(0)};
  if (relay != nullptr) {
    if (!is_whole)
      used.completion_tokens = std::max<std::uint64_t>(used.completion_tokens, relay->result().usage.token_events);
    if (usage.prompt_tokens)
      used.prompt_tokens -= std::min<std::uint64_t>(used.prompt_tokens, relay->inherited_tokens());
    used.completion_tokens += relay->inherited_tokens();
  }
  used.cached_tokens = std::min(used.cached_tokens, used.prompt_tokens);
  return used;
}

}  // namespace

std::optional<ApiError> charge(Session& session, ReplySink& sink) {
  const Request& request = session.scan.request;
  const std::uint64_t limit = session.who.policy->tokens_per_minute;
  if (!request.has_prefill) return std::nullopt;
  session.hides_usage = (limit != 0 || session.config.tenants.do_keys_decide()) && request.streamed &&
                        !request.needs_server && !session.scan.asks_for_usage;
  if (limit == 0) return std::nullopt;
  // What it turns out to need beyond a minute's tokens is paid off afterwards.
  const double tokens = std::min(estimate(session.scan), static_cast<double>(limit));
  const TokenBudgets::Verdict verdict =
      session.services.accounts.budgets.take(account_of(session.who), tokens, io::now());
  sink.add_header("x-ratelimit-limit-tokens", std::to_string(limit));
  sink.add_header("x-ratelimit-remaining-tokens", std::to_string(verdict.remaining));
  sink.add_header("x-ratelimit-reset-tokens", duration_text(verdict.reset));
  if (verdict.is_granted) {
    session.charged = tokens;
    return std::nullopt;
  }
  return ApiError{
      429, "rate_limit_exceeded",
      fmt::format("This tenant may use {} tokens a minute and has {} left, and the request may need {:.0f}. "
                  "Try again in {}.",
                  limit, verdict.remaining, tokens, duration_text(verdict.retry_after)),
      "", verdict.retry_after};
}

void settle(Session& session, const Relay* relay) {
  const Request& request = session.scan.request;
  Accounts& accounts = session.services.accounts;
  Consumption& used = session.summary.used;
  if (session.served && request.has_prefill && (relay == nullptr || relay->status() < 300)) {
    used = consumption_of(*session.served, relay);
    if (relay == nullptr) used.completion_tokens = tokens_written_unseen(session.scan, *session.served);
    session.summary.are_hits_reported = relay != nullptr && relay->facts().usage.cached_tokens.has_value();
    const std::string& listed_model = session.served->model;
    accounts.usage.add({session.who.name, session.who.is_listed},
                       {listed_model.empty() ? first_bytes(request.model, 256) : listed_model, !listed_model.empty()},
                       used);
  }
  // Of a whole reply that states no usage, such as one that is written in the background, nothing better is known.
  const bool is_unknown = used.estimated_requests != 0 && relay != nullptr && !relay->is_event_stream();
  if (!session.charged) return;
  const double tokens =
      is_unknown ? *session.charged : static_cast<double>(used.prompt_tokens + used.completion_tokens);
  accounts.budgets.settle(account_of(session.who), *session.charged, tokens, io::now());
}

}  // namespace kvroute
