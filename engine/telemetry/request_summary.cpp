#include "engine/telemetry/request_summary.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/json.hpp"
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

// Engines are silent for a moment whenever they prefill another request.
constexpr std::chrono::seconds kShortestStall(1);

}  // namespace

const AttemptSummary* RequestSummary::answering_attempt() const {
  const auto found =
      std::ranges::find_if(attempts, [](const AttemptSummary& each) { return each.first_token.has_value(); });
  if (found != attempts.end()) return &*found;
  return attempts.empty() ? nullptr : &attempts.back();
}

Phases phases_of(const RequestSummary& request) {
  static const AttemptSummary none;
  const AttemptSummary* answering = request.answering_attempt();
  const AttemptSummary& main = answering != nullptr ? *answering : none;
  Duration queue = request.queue, failed{}, silence = request.longest_silence;
  Duration wrote_until = main.ended;
  for (const AttemptSummary& each : request.attempts) {
    if (each.number < main.number) failed += each.ended - each.began;
    if (each.number <= main.number) continue;
    // It has resumed the stream, or tried to.
    queue -= each.began - each.queued_at;
    silence = std::max(silence, each.first_token.value_or(each.ended) - wrote_until);
    if (each.first_token) wrote_until = each.ended;
  }
  const Duration until_reply = request.first_token.value_or(request.total);
  const Duration prefill_leg =
      main.kind != LegKind::decode ? Duration() : main.prefill_ended.value_or(main.ended) - main.began - main.knowledge;
  Phases phases{{request.parse, request.enrich, queue, failed, main.knowledge, main.kv_load, prefill_leg}};
  Duration left = until_reply;
  for (Duration& each : phases.all) left -= each = std::clamp(each, Duration(), left);
  const auto add = [&](Phase phase, Duration time) { phases.all.at(static_cast<std::size_t>(phase)) += time; };
  add(answering != nullptr ? Phase::worker : Phase::parse, left);
  const Duration stall =
      request.is_streamed && silence >= kShortestStall ? std::min(silence, request.total - until_reply) : Duration();
  add(Phase::stall, stall);
  add(Phase::reply, request.total - until_reply - stall);
  return phases;
}

std::string json_members(const RequestSummary& request) {
  static const AttemptSummary none;
  const AttemptSummary& last = request.attempts.empty() ? none : request.attempts.back();
  const Consumption& used = request.used;
  const Phases phases = phases_of(request);
  std::string parts;
  for (std::size_t i = 0; i < kPhaseNames.size(); ++i)
    parts += fmt::format(R"({}"{}":{})", i == 0 ? "" : ",", kPhaseNames.at(i), millis(phases.all.at(i)));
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
      R"("phases_ms":{{{}}},"largest_phase":"{}","key_name":{},"served_model":{},)"
      R"("predicted_prompt_tokens":{},"predicted_cached_tokens":{},"prompt_tokens":{},"cached_tokens":{},)"
      R"("completion_tokens":{},"estimated":{},"trace_id":{},"legs":{},"scored_by":"{}","candidates":{},)"
      R"("refusing_stage":{},"skipped_stages":[{}],"waits_ms":{{{}}})",
      json_string(request.id), json_string(request.client), json_string(request.path), request.status,
      1000 * to_seconds(request.total), json_string(request.model), json_string(request.tenant), json_string(last.pool),
      json_string(last.worker ? last.worker->id : ""), request.attempt_count, request.is_whole, name_of(request.fate),
      text_or_null(request.error), request.arrived_unix_s, request.is_streamed, millis(request.queue),
      millis(request.is_streamed ? request.first_token : std::nullopt), parts,
      kPhaseNames.at(static_cast<std::size_t>(std::ranges::max_element(phases.all) - phases.all.begin())),
      text_or_null(request.key_name), json_string(request.served_model), last.tokens, last.cached_tokens,
      used.prompt_tokens, request.are_hits_reported ? std::to_string(used.cached_tokens) : "null",
      used.completion_tokens, used.estimated_requests != 0, text_or_null(request.trace ? request.trace->trace_id : ""),
      legs_json(request.attempts), last.has_strategys_scores ? "strategy" : "host", candidates_json(last.candidates),
      text_or_null(request.refusing_stage), fmt::join(skipped, ","), fmt::join(waits, ","));
}

}  // namespace kvroute
