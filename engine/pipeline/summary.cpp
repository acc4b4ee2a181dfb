#include "engine/pipeline/summary.hpp"

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/upstream.hpp"

namespace kvroute {
namespace {

constexpr unsigned kClientLeft = 499;  // As nginx logs it.

Fate fate_of(unsigned status) {
  if (status < 300 || status == 304) return Fate::ok;
  if (status < 400) return Fate::failed;  // As from a login page in front of the worker.
  if (status == 429) return Fate::refused;
  return status < 500 ? Fate::invalid : Fate::failed;
}

void note_fate(RequestSummary& summary, const Transaction& txn, const ReplySink& sink) {
  const Relay* relay = sink.relay();
  const unsigned sent = txn.exchange.status();
  const bool has_left = txn.cancel.requested() && !txn.is_cut_off && txn.is_parsed();
  if (relay != nullptr) {
    const Outcome outcome = relay->result().outcome;
    summary.status = sent;
    summary.is_whole = relay->is_whole();
    summary.fate = summary.is_whole ? fate_of(sent)
                                    : (outcome == Outcome::cancelled && !txn.is_cut_off ? Fate::cancelled : Fate::cut);
    if (!summary.is_whole && outcome == Outcome::refused) summary.fate = Fate::invalid;
  } else if (has_left) {
    summary.status = sent != 0 ? sent : kClientLeft;
    summary.fate = Fate::cancelled;
  } else {
    const unsigned status = txn.is_cut_off || !sink.has_fallback() ? 503 : sink.fallback_status();
    summary.status = sent != 0 ? sent : status;
    // With a good status, a stream's answer is an error event.
    summary.fate = status < 400 && txn.scan.request.streamed ? Fate::failed : fate_of(status);
    if (summary.fate != Fate::ok) summary.error = txn.is_cut_off ? shutdown_error().code : sink.fallback_code();
    summary.is_whole = summary.fate == Fate::ok;
  }
  // The client has done nothing wrong if the key that the worker refuses is the router's.
  const bool is_workers = summary.error.empty() || summary.error == "worker_error";
  if (is_workers && (summary.status == 401 || summary.status == 403) && txn.worker &&
      !gets_clients_key(*txn.worker, txn.config)) {
    summary.fate = Fate::failed;
    summary.error = "worker_refuses_key";
  }
}

}  // namespace

void note_attempt(Transaction& txn, const Leg& leg, Duration queued_at) {
  RequestSummary& summary = txn.summary;
  const Request& request = txn.scan.request;
  if (summary.attempt_count == 0) summary.reusable_share = txn.services.traffic.note_prompt(request);
  if (summary.attempts.size() == RequestSummary::kMaxAttempts) summary.attempts.pop_back();
  const Duration now = txn.age();
  summary.attempts.push_back({.number = ++summary.attempt_count,
                              .kind = leg.kind,
                              .worker = leg.worker,
                              .pool = leg.pool,
                              .source = leg.incoming ? leg.incoming->grant.source().id : "",
                              .kdn = leg.knowledge.kdn && !request.knowledge.empty() ? leg.knowledge.kdn->id : "",
                              .loads_kv = leg.load_kv,
                              .queued_at = queued_at,
                              .began = now,
                              .ended = now,
                              .tokens = leg.tokens,
                              .cached_tokens = leg.cached_tokens,
                              .prefill_s = leg.prefill_s,
                              .candidates = leg.candidates,
                              .chooser = leg.chooser,
                              .has_strategys_scores = leg.has_strategys_scores,
                              .denial = leg.denial,
                              .skipped_stages = leg.skipped_stages});
}

void note_attempts_end(Transaction& txn, const LegResult& result, const ReplySink& sink) {
  AttemptSummary& attempt = txn.summary.attempts.back();
  attempt.ended = txn.age();
  attempt.outcome = result.outcome;
  attempt.is_workers_fault = result.blame != Blame::nobody;
  if (!txn.is_relaying && sink.has_fallback() && result.outcome != Outcome::cancelled && result.outcome != Outcome::ok)
    attempt.error = sink.fallback_code();
}

void publish_summary(Services& services, const Config& config, RequestSummary summary) {
  ++services.counters.responses[std::min<std::size_t>(summary.status, services.counters.responses.size() - 1)];
  if (config.log.access) log::event("request", json_members(summary));
  if (config.history_size == 0 && !summary.trace) return;
  auto kept = std::make_shared<const RequestSummary>(std::move(summary));
  if (kept->trace) services.tracer.add(kept);
  services.requests.add(std::move(kept), config.history_size);
}

void note_turned_away(Services& services, std::string_view path, std::string_view client, const ApiError& error,
                      const Principal& who) {
  RequestSummary summary{.id = random_hex(32),
                         .client = std::string(client),
                         .path = std::string(first_bytes(path, kMaxUsedNameBytes)),
                         .tenant = std::string(first_bytes(who.name, kMaxUsedNameBytes)),
                         .key_name = std::string(who.key_name()),
                         .arrived_unix_s = io::unix_seconds(),
                         .arrived = io::now(),
                         .status = error.status,
                         .fate = fate_of(error.status),
                         .error = error.code};
  services.traffic.add(summary, {});
  publish_summary(services, *services.config.get(), std::move(summary));
}

void complete_summary(Transaction& txn, const ReplySink& sink) {
  RequestSummary& summary = txn.summary;
  const Request& request = txn.scan.request;
  summary.id = txn.request_id;
  summary.client = txn.exchange.client;
  summary.path = first_bytes(txn.exchange.head.path(), kMaxUsedNameBytes);
  summary.tenant = first_bytes(txn.who.name, kMaxUsedNameBytes);
  summary.model = printable(txn.scan.asked_model);
  if (txn.served) summary.served_model = txn.served->model.empty() ? printable(request.model) : txn.served->model;
  summary.arrived = txn.arrived;
  summary.total = txn.age();
  summary.arrived_unix_s = io::unix_seconds() - to_seconds(summary.total);
  summary.is_streamed = request.streamed;
  summary.key_name = txn.who.key_name();
  note_fate(summary, txn, sink);
}

}  // namespace kvroute
