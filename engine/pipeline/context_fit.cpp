#include "engine/pipeline/context_fit.hpp"

#include "engine/pipeline/retries.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMostRefits = 4;
constexpr double kMargin = 1.15;  // On an estimate of the prompt.

bool can_fit(const Transaction& txn, const Leg& leg) {
  return txn.scan.request.max_tokens != 0 && txn.scan.is_json && txn.route.writes_tokens() &&
         leg.max_length != kNoLengthLimit && leg.kind != LegKind::proxied;
}

double estimated_room(const Leg& leg) { return leg.max_length - kMargin * leg.tokens; }

// What the prompt is taken to be after a refusal. Each one must lead to a lower limit than the last.
double prompt_after(const Transaction& txn, const Leg& leg, const TooLong& refusal) {
  const double sent = txn.fit.limit.value_or(txn.scan.request.max_tokens);
  if (refusal.prompt_tokens) return std::max<double>(*refusal.prompt_tokens, leg.max_length - sent + 1);
  return leg.max_length - std::clamp(estimated_room(leg), sent / 8, sent / 2);
}

}  // namespace

void cap_reply(Transaction& txn) {
  Scan& scan = txn.scan;
  const std::uint32_t cap = txn.rule != nullptr ? txn.rule->max_tokens : 0;
  if (cap == 0 || !scan.is_json || !txn.route.writes_tokens()) return;
  if (scan.limits == 0 || (scan.limits == 1 && scan.request.max_tokens != 0 && scan.request.max_tokens <= cap)) return;
  std::string body = with_reply_limit(txn.exchange.body, cap);
  if (body == txn.exchange.body) return;
  txn.exchange.body = std::move(body);
  txn.fit.cap = cap;
  scan.request.max_tokens = std::min(scan.request.max_tokens, cap);
  if (scan.continuable && scan.continuable->max_tokens > cap) scan.continuable->max_tokens = cap;
}

void fit_reply(Transaction& txn, const Leg& leg) {
  ContextFit& fit = txn.fit;
  fit.limit.reset();
  if (!can_fit(txn, leg)) return;
  const std::uint32_t asked = txn.scan.request.max_tokens, length = leg.max_length;
  if (fit.prompt_tokens != 0 && fit.prompt_tokens < length) {
    if (asked > length - fit.prompt_tokens) fit.limit = length - fit.prompt_tokens;
  } else if (asked >= length) {
    const bool is_lenient = engine_kind(leg.engine).ends_reply_at_context;
    fit.limit =
        static_cast<std::uint32_t>(std::max({is_lenient ? length - 1 : estimated_room(leg), length / 4.0, 1.0}));
  }
}

Next after_too_long(Transaction& txn, const Leg& leg, const TooLong& refusal, ReplySink& sink) {
  Request& request = txn.scan.request;
  ContextFit& fit = txn.fit;
  const bool may_refit = refusal.counts_reply && can_fit(txn, leg) && fit.refits < kMostRefits && !txn.has_one_choice();
  if (may_refit && (fit.limit || request.stored_response || !has_roomier_worker(txn))) {
    if (const double prompt = prompt_after(txn, leg, refusal); prompt + 1 <= leg.max_length) {
      fit.prompt_tokens = static_cast<std::uint32_t>(std::max(prompt, 1.0));
      ++fit.refits;
      sink.drop_fallback();  // Or the client would compact for whatever else the next attempt may fail of.
      return Next::amend;
    }
  }
  request.too_long_for = leg.max_length;
  return request.stored_response ? Next::stop : Next::second_opinion;
}

}  // namespace kvroute
