#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/phases.hpp"
#include "engine/pipeline/summary.hpp"

namespace kvroute {
namespace {

// So that a request which continues this stored response is known to share its prefix.
void keep_history(Session& session, const ReplyFacts& facts) {
  const Scan& scan = session.scan;
  Usage usage = facts.usage;
  const std::uint32_t limit = scan.request.max_tokens != 0 ? scan.request.max_tokens : session.max_length;
  if (usage.output_tokens > limit) usage.output_tokens = limit;
  session.services.histories.add(*session.stored_as, scan.request.prompt, *scan.ancestry, usage);
}

void publish_summary(Session& session) {
  Services& services = session.services;
  RequestSummary& summary = session.summary;
  const bool is_listed = session.served && !session.served->model.empty();
  services.traffic.add(summary, is_listed ? session.served->model : session.scan.request.model, is_listed);
  ++services.counters.responses[std::min<std::size_t>(summary.status, services.counters.responses.size() - 1)];
  if (summary.fate == Fate::refused) services.accounts.usage.add_refusal({session.who.name, session.who.is_listed});
  if (session.config.log.access) log::event("request", json_members(summary));
  if (session.config.history_size == 0 && !summary.trace) return;
  auto kept = std::make_shared<const RequestSummary>(std::move(summary));
  if (kept->trace) services.tracer.add(kept);
  services.requests.add(std::move(kept), session.config.history_size);
}

}  // namespace

io::Task<> finish(Session& session, ReplySink& sink) {
  Services& services = session.services;
  services.dispatcher.release(session.permit);
  const Relay* relay = sink.relay();
  if (relay != nullptr && relay->awaits_continuation() && !session.cancel.requested())
    ++services.counters.resumes_failed;
  // All this comes before the client has the end, so that whatever it asks next finds it done.
  settle(session, relay);
  // A large reply may name its object only at its end.
  if (relay != nullptr && relay->status() < 300 && session.route.ownership == Ownership::object)
    note_own_things(session, relay->facts());
  if (relay != nullptr && session.stored_as && relay->result().outcome == Outcome::ok)
    keep_history(session, relay->facts());
  complete_summary(session, sink);
  publish_summary(session);
  co_await sink.send_end();

  if (relay != nullptr && session.record) {
    session.record->usage = relay->facts().usage;
    session.record->took_s = to_seconds(session.age());
    services.recorder->add(std::move(*session.record));
  }
}

}  // namespace kvroute
