// What has happened to one request. It holds nothing of the prompt, the reply or a key.
#pragma once

#include "engine/routing/plan.hpp"
#include "engine/tenancy/tally.hpp"

namespace kvroute {

// How a request has ended, for its client.
enum class Fate : std::uint8_t {
  ok,
  invalid,    // A 4xx but 429.
  refused,    // 429.
  failed,     // 5xx.
  cut,        // Its reply had begun.
  cancelled,  // Its client left.
};
inline constexpr std::array<std::string_view, 6> kFateNames = {"ok",     "invalid", "refused",
                                                               "failed", "cut",     "cancelled"};
inline std::string_view name_of(Fate fate) { return kFateNames.at(static_cast<std::size_t>(fate)); }

// Where a request stands in its caller's trace, in W3C's terms.
struct TraceContext {
  std::string trace_id;
  std::string parent_id;  // Empty if the trace begins here.
  std::uint64_t span_id = 0;
};

// Its times count from the request's arrival.
struct AttemptSummary {
  std::size_t number = 0;  // From 1.
  LegKind kind = LegKind::whole;
  std::shared_ptr<const WorkerSpec> worker;
  std::string pool;
  std::string source;  // The id of the worker that gives it KV, if one does.
  std::string kdn;     // If the request names knowledge.
  bool loads_kv = false;
  Duration queued_at{}, began{}, ended{};
  std::optional<Duration> prefill_ended, first_token;  // The latter is also when a whole reply came.
  Duration knowledge{}, kv_load{};  // Lengths: to fetch its texts, and to load or move KV ahead of the call.
  Outcome outcome = Outcome::cancelled;
  bool is_workers_fault = false;
  std::string_view error;                       // A code.
  std::uint32_t tokens = 0, cached_tokens = 0;  // As predicted, as is the next.
  double prefill_s = 0;
  std::vector<Candidate> candidates;
  std::shared_ptr<const Chooser> chooser;
  bool has_strategys_scores = false;
  std::string denial;
  std::vector<std::string> skipped_stages;
};

struct RequestSummary {
  static constexpr std::size_t kMaxAttempts = 16;  // Of more, the first ones and the last are kept.

  std::string id, client, path, tenant, key_name;
  std::string model, served_model;  // As the client has named it, and as a worker has.
  double arrived_unix_s = 0;
  Time arrived;
  bool is_streamed = false;
  unsigned status = 0;
  Fate fate = Fate::ok;
  bool is_whole = false;   // The client got all of a worker's reply, which may have been an error.
  std::string_view error;  // A code.
  std::string refusing_stage;
  std::optional<Tally::Count> spent_limit;  // That it was refused for.

  Duration parse{}, enrich{}, queue{}, total{};  // The lengths of its phases.
  Waits waits;                                   // What the time in the queue was for.
  std::optional<Duration> first_token;           // Or when a whole reply came.
  Duration longest_silence{};                    // Of its worker, after the first token.
  std::size_t attempt_count = 0;
  std::vector<AttemptSummary> attempts;

  Consumption used;
  bool are_hits_reported = false;
  double reusable_share = 0;          // Of its prompt, that an earlier request has had.
  std::optional<TraceContext> trace;  // If it is sampled.

  // If it got 429.
  Tally::Count cause_of_refusal() const {
    if (error == "tenant_limit") return Tally::max_inflight;
    return spent_limit.value_or(refusing_stage.empty() ? Tally::fleet_full : Tally::stage);
  }
  // The one with which the reply began, or else the last. Null if there was none.
  const AttemptSummary* answering_attempt() const;
  std::uint64_t reusable_tokens() const {
    return static_cast<std::uint64_t>(reusable_share * static_cast<double>(used.prompt_tokens));
  }
  // As reported, or else as predicted.
  std::uint64_t hit_tokens() const {
    return are_hits_reported || attempts.empty()
               ? used.cached_tokens
               : std::min<std::uint64_t>(attempts.back().cached_tokens, used.prompt_tokens);
  }
  std::uint64_t recomputed_tokens() const { return reusable_tokens() - std::min(reusable_tokens(), hit_tokens()); }
};

enum class Phase : std::uint8_t {
  parse,
  enrich,
  queue,
  failed_attempts,
  knowledge,
  kv_load,
  prefill_leg,
  worker,
  stall,
  reply
};
inline constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"parse", "enrich", "queue", "failed_attempts", "knowledge", "kv_load", "prefill_leg", "worker", "stall", "reply"});

// The parts of a request's time, which add up to it.
struct Phases {
  Duration operator[](Phase phase) const { return all.at(static_cast<std::size_t>(phase)); }

  std::array<Duration, kPhaseNames.size()> all{};
};
Phases phases_of(const RequestSummary& request);

// The members of its JSON object, without the braces. The access log and /v1/requests share them.
std::string json_members(const RequestSummary& request);

}  // namespace kvroute
