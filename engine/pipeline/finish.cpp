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

void count_outcome(const Transaction& txn) {
  const bool is_served = txn.served && !txn.served->model.empty();
  const std::string_view model = is_served ? std::string_view(txn.served->model) : txn.scan.request.model;
  const bool is_listed = txn.services.traffic.add(txn.summary, {model, is_served});
  if (txn.summary.fate != Fate::refused) return;
  Tally tally;
  tally[txn.summary.cause_of_refusal()] = 1;
  book_usage(txn, UsedName{model, is_listed}.if_listed(), tally);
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
  count_outcome(txn);
  publish_summary(services, txn.config, std::move(txn.summary));
  co_await sink.send_end();

  if (relay != nullptr && txn.record) {
    txn.record->usage = relay->facts().usage;
    txn.record->took_s = to_seconds(txn.age());
    services.recorder->add(std::move(*txn.record));
  }
}

}  // namespace kvroute
