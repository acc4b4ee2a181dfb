#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/phases.hpp"
#include "engine/pipeline/summary.hpp"

namespace kvroute {
namespace {

// So that a request which continues this stored response is known to share its prefix.
void keep_history(Transaction& txn, const ReplyFacts& facts) {
  const Scan& scan = txn.scan;
  Usage usage = facts.usage;
  const std::uint32_t limit = scan.request.max_tokens != 0 ? scan.request.max_tokens : txn.max_length;
  if (usage.output_tokens > limit) usage.output_tokens = limit;
  txn.services.histories.add(*txn.stored_as, scan.request.prompt, *scan.ancestry, usage);
}

void publish_summary(Transaction& txn) {
  Services& services = txn.services;
  RequestSummary& summary = txn.summary;
  const bool is_listed = txn.served && !txn.served->model.empty();
  services.traffic.add(summary, is_listed ? txn.served->model : txn.scan.request.model, is_listed);
  ++services.counters.responses[std::min<std::size_t>(summary.status, services.counters.responses.size() - 1)];
  if (summary.fate == Fate::refused) services.accounts.usage.add_refusal({txn.who.name, txn.who.is_listed});
  if (txn.config.log.access) log::event("request", json_members(summary));
  if (txn.config.history_size == 0 && !summary.trace) return;
  auto kept = std::make_shared<const RequestSummary>(std::move(summary));
  if (kept->trace) services.tracer.add(kept);
  services.requests.add(std::move(kept), txn.config.history_size);
}

}  // namespace

io::Task<> finish(Transaction& txn, ReplySink& sink) {
  Services& services = txn.services;
  services.dispatcher.release(txn.permit);
  const Relay* relay = sink.relay();
  if (relay != nullptr && relay->awaits_continuation() && !txn.cancel.requested()) ++services.counters.resumes_failed;
  // All this comes before the client has the end, so that whatever it asks next finds it done.
  settle(txn, relay);
  // A large reply may name its object only at its end.
  if (relay != nullptr && relay->status() < 300 && txn.route.ownership == Ownership::object)
    note_own_things(txn, relay->facts());
  if (relay != nullptr && txn.stored_as && relay->result().outcome == Outcome::ok) keep_history(txn, relay->facts());
  complete_summary(txn, sink);
  publish_summary(txn);
  co_await sink.send_end();

  if (relay != nullptr && txn.record) {
    txn.record->usage = relay->facts().usage;
    txn.record->took_s = to_seconds(txn.age());
    services.recorder->add(std::move(*txn.record));
  }
}

}  // namespace kvroute
