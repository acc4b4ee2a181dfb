#include "engine/pipeline/metering.hpp"

#include <cmath>

#include "base/text.hpp"
#include "engine/pipeline/budget.hpp"
#include "engine/pipeline/ownership.hpp"

namespace kvroute {
namespace {

// For a reply that nobody has seen yet.
constexpr std::uint32_t kAssumedUnseenTokens = 256;
// At 128 kbit/s, for a transcript in a format that has no usage.
constexpr double kBytesForSecondOfAudio = 16'000;

// Where a reply shows nothing of its length, that follows from the time.
std::uint64_t tokens_by_time(const Transaction& txn, const Transaction::Served& served) {
  const Scan& scan = txn.scan;
  if (!txn.route.writes_tokens() || served.step_s <= 0) return 0;
  const double steps = std::max(to_seconds(io::now() - served.writes_from), 0.0) / served.step_s;
  return static_cast<std::uint64_t>(scan.replies() *
                                    std::min(steps, scan.sure_limit() != 0 ? scan.sure_limit() : HUGE_VAL));
}

// A reply that has been cut short may state the usage of its beginning, or none.
std::uint64_t written_tokens(const Transaction& txn, const Relay* relay, const Usage& usage, bool is_counted) {
  const bool is_stream = relay != nullptr ? relay->is_event_stream() : txn.scan.request.streamed;
  std::uint64_t tokens = usage.output_tokens.value_or(0);
  if (is_counted) return tokens;
  if (relay != nullptr) tokens = std::max<std::uint64_t>(tokens, relay->written_tokens());
  if (txn.served && (is_stream ? txn.scan.hides_tokens : !usage.output_tokens && !txn.scan.is_background))
    tokens = std::max(tokens, tokens_by_time(txn, *txn.served));
  return tokens;
}

Consumption consumption_of(const Transaction& txn, const Transaction::Served& served, const Relay* relay) {
  ReplyFacts facts = relay != nullptr ? relay->facts() : ReplyFacts();
  Usage& usage = facts.usage;
  const bool is_partial = engine_kind(served.engine).counts_one_reply && txn.scan.replies() > 1 && !facts.is_sum;
  const bool is_counted = relay != nullptr && relay->result().outcome == Outcome::ok && !is_partial &&
                          (usage.prompt_tokens || facts.audio_s);
  if (is_partial && txn.scan.prompts > 1)
    usage.prompt_tokens = std::max(usage.prompt_tokens.value_or(0), served.tokens);
  if (is_partial && relay != nullptr && !relay->is_event_stream()) {
    const double all = std::max(txn.scan.replies() * usage.output_tokens.value_or(0),
                                static_cast<double>(tokens_by_time(txn, served)));
    usage.output_tokens = static_cast<std::uint32_t>(std::min<double>(all, INT32_MAX));
  }
  Consumption used{.requests = 1,
                   .estimated_requests = is_counted ? 0U : 1U,
                   .prompt_tokens = usage.prompt_tokens.value_or(txn.audio_bytes != 0 ? 0 : served.tokens),
                   .cached_tokens = usage.cached_tokens.value_or(is_counted ? 0 : served.cached_tokens),
                   .completion_tokens = written_tokens(txn, relay, usage, is_counted)};
  if (served.was_split)
    used.cached_tokens =
        served.cached_at_source.value_or(std::min<std::uint64_t>(used.cached_tokens, served.cached_tokens));
  if (txn.audio_bytes != 0) {
    const double by_size = is_counted ? 0 : static_cast<double>(txn.audio_bytes) / kBytesForSecondOfAudio;
    used.audio_seconds = static_cast<std::uint64_t>(std::ceil(facts.audio_s.value_or(by_size)));
  }
  if (relay != nullptr) {
    if (usage.prompt_tokens)
      used.prompt_tokens -= std::min<std::uint64_t>(used.prompt_tokens, relay->inherited_tokens());
    used.completion_tokens += relay->inherited_tokens();
  }
  used.cached_tokens = std::min(used.cached_tokens, used.prompt_tokens);
  return used;
}

// The id under which its tenant can fetch a reply that the worker writes with no client there.
std::optional<std::uint64_t> id_of_unseen(const Transaction& txn, const Consumption& used) {
  if (used.estimated_requests == 0 || !txn.served) return std::nullopt;
  const bool is_kept = engine_kind(txn.served->engine).has_slots && !txn.stream_name.empty();
  if (is_kept && txn.cancel.requested()) return hash64(txn.stream_name, owner_of_ids(txn));
  return txn.scan.is_background ? txn.stored_as : std::nullopt;
}

void settle_fetched(const Transaction& txn, const Relay& relay) {
  const Usage usage = relay.facts().usage;
  const std::optional<std::uint64_t>& id = txn.scan.request.stored_response;
  if (!id || usage.output_tokens.value_or(0) == 0) return;
  Accounts& accounts = txn.services.accounts;
  const std::optional<UnseenReplies::Reply> reply = accounts.unseen.take(*id);
  if (!reply) return;
  const std::uint64_t tokens = std::max<std::uint64_t>(usage.output_tokens.value_or(0), reply->booked_tokens);
  Tally tally = Tally::of({.completion_tokens = tokens - reply->booked_tokens});
  tally[Tally::charged_tokens] = tokens - std::min(tokens, reply->charged_tokens);
  book_usage(txn, {reply->model, reply->is_listed}, tally);
  correct_charge(txn, static_cast<double>(tokens) - static_cast<double>(reply->charged_tokens));
  // With no count of the engine's, this may have been only a part.
  if (!usage.prompt_tokens) accounts.unseen.add(*id, {reply->model, reply->is_listed, tokens, tokens});
}

}  // namespace

void book_usage(const Transaction& txn, UsedName model, const Tally& tally) {
  txn.services.accounts.book(txn.who.used_name(), txn.who.key_name(), model, tally, io::unix_seconds());
}

void begin_metering(Transaction& txn) {
  const Scan& scan = txn.scan;
  const std::string_view path = txn.exchange.head.path();
  if (!scan.is_json && path.starts_with("/v1/audio/trans")) txn.audio_bytes = txn.exchange.body.size();
  txn.is_metered = scan.request.has_prefill && (txn.who.policy->has_token_limit() || txn.is_keyed());
  if (!txn.is_metered || !scan.is_json || !txn.route.writes_tokens()) return;
  // With the first, vLLM holds tokens back. With the second, llama.cpp leaves its counts out.
  for (const char* key : {"stream_interval", "response_fields"}) txn.edits.push_back({MemberEdit::Kind::remove, key});
  if (scan.has_respelled_stream)
    txn.edits.push_back({MemberEdit::Kind::replace, "stream", scan.request.streamed ? "true" : "false"});
}

void settle(Transaction& txn, const Relay* relay) {
  const Scan& scan = txn.scan;
  const bool is_good = relay == nullptr || relay->status() < 300;
  if (relay != nullptr && is_good && !scan.request.has_prefill) settle_fetched(txn, *relay);
  Consumption& used = txn.summary.used;
  std::uint64_t charged_tokens = 0;
  if (txn.served && scan.request.has_prefill && is_good) {
    const Transaction::Served& served = *txn.served;
    used = consumption_of(txn, served, relay);
    txn.summary.are_hits_reported =
        served.was_split ? served.cached_at_source.has_value() : relay != nullptr && relay->facts().usage.cached_tokens;
    const bool is_listed = !served.model.empty();
    const std::string model(is_listed ? served.model : first_bytes(scan.request.model, kMaxUsedNameBytes));
    charged_tokens = tokens_to_charge(used);
    if (const std::optional<std::uint64_t> id = id_of_unseen(txn, used)) {
      const std::uint32_t limit = scan.sure_limit() != 0 ? scan.sure_limit() : kAssumedUnseenTokens;
      const auto reply_tokens = std::max<std::uint64_t>(used.completion_tokens, std::min(limit, kAssumedUnseenTokens));
      txn.services.accounts.unseen.add(*id, {model, is_listed, used.completion_tokens, reply_tokens});
      charged_tokens += reply_tokens - used.completion_tokens;
    }
    Tally tally = Tally::of(used);
    tally[Tally::charged_tokens] = charged_tokens;
    if (!txn.summary.are_hits_reported) {
      tally[Tally::unreported_prompt_tokens] = used.prompt_tokens;
      tally[Tally::predicted_cached_tokens] =
          txn.summary.hit_tokens() - std::min(txn.summary.hit_tokens(), used.cached_tokens);
    }
    book_usage(txn, {model, is_listed}, tally);
  }
  settle_charge(txn, used, charged_tokens);
}

}  // namespace kvroute
