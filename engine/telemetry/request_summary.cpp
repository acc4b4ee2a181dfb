#include "engine/telemetry/request_summary.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/json.hpp"
#include "base/text.hpp"
#include "engine/routing/stats.hpp"

namespace kvroute {
namespace {

constexpr std::array<std::string_view, 5> kLegNames = {"whole", "proxied", "pulled", "prefill", "decode"};

std::string millis(std::optional<Duration> duration) {
  return duration ? fmt::format("{:.2f}", 1000 * to_seconds(*duration)) : "null";
}
std::string text_or_null(std::string_view text) { return text.empty() ? "null" : json_string(text); }

std::string candidates_json(std::span<const Candidate> candidates) {
  std::string out;
  for (const Candidate& each : candidates) {
    out += fmt::format(
        R"({}{{"worker":{},"score":{},"cached_tokens":{},"inflight":{},"backlog_ms":{:.2f},"prefill_ms":{:.2f}}})",
        out.empty() ? "" : ",", json_string(each.worker->id),
        std::isfinite(each.score) ? fmt::format("{:.6g}", each.score) : "null", each.cached_tokens, each.inflight,
        1000 * each.backlog_s, 1000 * each.prefill_s);
  }
  return "[" + out + "]";
}

std::string legs_json(std::span<const AttemptSummary> attempts) {
  std::string out;
  for (const AttemptSummary& each : attempts) {
    if (each.kind == LegKind::decode) {
      out += fmt::format(R"({}{{"attempt":{},"kind":"prefill","worker":{},"start_ms":{},"ms":{}}})",
                         out.empty() ? "" : ",", each.number, json_string(each.source), millis(each.began),
                         millis(each.prefill_ended.value_or(each.ended) - each.began));
    }
    out += fmt::format(R"({}{{"attempt":{},"kind":"{}","worker":{},"start_ms":{},"ms":{},"outcome":"{}","error":{},)"
                       R"("kv_source":{},"kv_denied":{},"kdn":{},"reuse":{}}})",
                       out.empty() ? "" : ",", each.number, kLegNames.at(static_cast<std::size_t>(each.kind)),
                       json_string(each.worker->id), millis(each.began), millis(each.ended - each.began),
                       kOutcomeNames.at(static_cast<std::size_t>(each.outcome) - 1), text_or_null(each.error),
                       text_or_null(each.source), text_or_null(each.denial), text_or_null(each.kdn),
                       text_or_null(each.kdn.empty() ? "" : (each.loads_kv ? "kv" : "text")));
  }
  return "[" + out + "]";
}

// Each reason has the seconds that it accounts for.
class Reasons {
 public:
  void add(double seconds, std::string sentence) { all_.emplace_back(seconds, std::move(sentence)); }

  std::vector<std::string> largest(double total_s) {
    std::ranges::stable_sort(all_, std::greater(), &std::pair<double, std::string>::first);
    std::vector<std::string> kept;
    for (auto& [seconds, sentence] : all_) {
      if (seconds >= 0.1 * total_s || kept.empty()) kept.push_back(std::move(sentence));
    }
    return kept;
  }

 private:
  std::vector<std::pair<double, std::string>> all_;
};

void explain_worker(const RequestSummary& request, const AttemptSummary& last, Reasons& reasons) {
  const std::string& worker = last.worker->id;
  const double took_s = to_seconds(last.first_token.value_or(last.ended) - last.began);
  const double backlog_s = std::min(last.candidates.empty() ? 0 : last.candidates.front().backlog_s, took_s);
  const double prefill_s = std::min(last.prefill_s, took_s - backlog_s), rest_s = took_s - backlog_s - prefill_s;
  reasons.add(backlog_s,
              fmt::format("Worker {} had about {} of other prompts ahead of it.", worker, duration_words(backlog_s)));
  std::string prefill = fmt::format("{} of its {} prompt tokens were not cached, which should take {}.",
                                    request.used.prompt_tokens - request.hit_tokens(), request.used.prompt_tokens,
                                    duration_words(last.prefill_s));
  if (10 * request.recomputed_tokens() > request.used.prompt_tokens) {
    prefill += fmt::format(" An earlier request had {} of them, so they have been evicted or are on another worker.",
                           request.recomputed_tokens());
  }
  if (!last.denial.empty()) prefill += fmt::format(" The gate denied KV {}.", last.denial);
  reasons.add(prefill_s, std::move(prefill));
  if (!request.is_streamed) {
    return reasons.add(rest_s, fmt::format("Worker {} took {} for the whole reply of {} tokens.", worker,
                                           duration_words(took_s), request.used.completion_tokens));
  }
  reasons.add(rest_s, fmt::format("Worker {} {} {}, where {} was predicted.", worker,
                                  last.first_token ? "gave its first token after" : "gave no token in",
                                  duration_words(took_s), duration_words(backlog_s + last.prefill_s)));
}

}  // namespace

std::string json_members(const RequestSummary& request) {
  static const AttemptSummary none;
  const AttemptSummary& last = request.attempts.empty() ? none : request.attempts.back();
  const Consumption& used = request.used;
  const Duration in_router = request.parse + request.enrich + request.queue;
  const Duration until_reply = request.first_token.value_or(request.total);
  std::vector<std::string> skipped(last.skipped_stages.size());
  std::ranges::transform(last.skipped_stages, skipped.begin(),
                         [](const std::string& name) { return json_string(name); });
  std::vector<std::string> waits;
  for (std::size_t i = 0; i < kWaitReasonNames.size(); ++i) {
    if (const Duration waited = request.waits.all.at(i); waited != Duration())
      waits.push_back(fmt::format(R"("{}":{})", kWaitReasonNames.at(i), millis(waited)));
  }
  return fmt::format(
      R"("id":{},"client":{},"path":{},"status":{},"ms":{:.1f},"model":{},"tenant":{},"pool":{},"worker":{},)"
      R"("attempts":{},"whole":{},"outcome":"{}","error":{},"arrived":{:.3f},"streamed":{},"queue_ms":{},"ttft_ms":{},)"
      R"("phases_ms":{{"parse":{},"enrich":{},"queue":{},"worker":{},"reply":{}}},"served_model":{},)"
      R"("predicted_prompt_tokens":{},"predicted_cached_tokens":{},"prompt_tokens":{},"cached_tokens":{},)"
      R"("completion_tokens":{},"estimated":{},"trace_id":{},"legs":{},"scored_by":"{}","candidates":{},)"
      R"("refusing_stage":{},"skipped_stages":[{}],"waits_ms":{{{}}})",
      json_string(request.id), json_string(request.client), json_string(request.path), request.status,
      1000 * to_seconds(request.total), json_string(request.model), json_string(request.tenant), json_string(last.pool),
      json_string(last.worker ? last.worker->id : ""), request.attempt_count, request.is_whole, name_of(request.fate),
      text_or_null(request.error), request.arrived_unix_s, request.is_streamed, millis(request.queue),
      millis(request.first_token), millis(request.parse), millis(request.enrich), millis(request.queue),
      millis(std::max(until_reply - in_router, Duration())), millis(request.total - until_reply),
      json_string(request.served_model), last.tokens, last.cached_tokens, used.prompt_tokens,
      request.are_hits_reported ? std::to_string(used.cached_tokens) : "null", used.completion_tokens,
      used.estimated_requests != 0, text_or_null(request.trace ? request.trace->trace_id : ""),
      legs_json(request.attempts), last.has_strategys_scores ? "strategy" : "host", candidates_json(last.candidates),
      text_or_null(request.refusing_stage), fmt::join(skipped, ","), fmt::join(waits, ","));
}

std::vector<std::string> reasons_of(const RequestSummary& request) {
  Reasons reasons;
  if (request.fate == Fate::cancelled) {
    reasons.add(HUGE_VAL, fmt::format("The client hung up after {}.", duration_words(to_seconds(request.total))));
  } else if (request.fate == Fate::cut) {
    reasons.add(HUGE_VAL, "The reply broke off after it had begun.");
  } else if (request.fate != Fate::ok) {
    reasons.add(HUGE_VAL, request.error.empty()
                              ? fmt::format("The worker answered {}.", request.status)
                              : fmt::format("It ended with {} and the code {}.", request.status, request.error));
  }
  if (!request.refusing_stage.empty())
    reasons.add(HUGE_VAL, fmt::format("The stage {} allowed it no worker.", request.refusing_stage));
  if (!request.attempts.empty() && !request.attempts.back().skipped_stages.empty())
    reasons.add(HUGE_VAL, fmt::format("It was placed without {}, since that stage was faulty.",
                                      listed(request.attempts.back().skipped_stages)));
  for (const auto& [took, what] :
       {std::pair(request.parse, "to be parsed"), std::pair(request.enrich, "to find its knowledge")})
    reasons.add(to_seconds(took), fmt::format("It spent {} {}.", duration_words(to_seconds(took)), what));
  for (std::size_t i = 0; i < kAwaitedThings.size(); ++i) {
    const double waited_s = to_seconds(request.waits.all.at(i));
    reasons.add(waited_s, fmt::format("It spent {} in the router's queue, waiting for {}.", duration_words(waited_s),
                                      kAwaitedThings.at(i)));
  }
  for (const AttemptSummary& each : request.attempts) {
    if (&each == &request.attempts.back() && (each.outcome == Outcome::ok || each.outcome == Outcome::cancelled)) {
      explain_worker(request, each, reasons);
    } else {
      reasons.add(HUGE_VAL, fmt::format("Attempt {} failed on worker {} after {}{}.", each.number, each.worker->id,
                                        duration_words(to_seconds(each.ended - each.began)),
                                        each.error.empty() ? "" : fmt::format(" ({})", each.error)));
    }
  }
  return reasons.largest(to_seconds(request.first_token.value_or(request.total)));
}

}  // namespace kvroute
