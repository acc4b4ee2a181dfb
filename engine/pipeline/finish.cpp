#include "base/text.hpp"
#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/phases.hpp"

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

void log_access(const Session& session, bool is_whole, const Consumption& used) {
  const Request& request = session.scan.request;
  const http::Exchange& exchange = session.exchange;
  log::event(
      "request",
      fmt::format(R"("id":{},"client":{},"path":{},"status":{},"ms":{:.1f},"model":{},"tenant":{},)"
                  R"("pool":{},"worker":{},"attempts":{},"whole":{},"served_model":{},)"
                  R"("prompt_tokens":{},"cached_tokens":{},"completion_tokens":{},"estimated":{})",
                  json_string(session.request_id), json_string(exchange.client), json_string(exchange.head.path()),
                  exchange.status() == 0 ? 499 : exchange.status(), 1000 * to_seconds(io::now() - session.arrived),
                  json_string(printable(session.scan.asked_model)), json_string(first_bytes(session.who.name, 256)),
                  json_string(session.pool), json_string(session.worker ? session.worker->id : ""),
                  session.earlier_attempts + session.attempts, is_whole,
                  json_string(session.served ? printable(request.model) : ""), used.prompt_tokens, used.cached_tokens,
                  used.completion_tokens, used.estimated_requests != 0));
}

}  // namespace

io::Task<> finish(Session& session, ReplySink& sink) {
  Services& services = session.services;
  services.dispatcher.release(session.permit);
  const Relay* relay = sink.relay();
  if (relay != nullptr && relay->awaits_continuation() && !session.cancel.requested())
    ++services.counters.resumes_failed;
  // Before the client has the end, so that its next request finds the history and the budget as they should be.
  const Consumption used = settle(session, relay);
  if (relay != nullptr && session.stored_as && relay->result().outcome == Outcome::ok)
    keep_history(session, relay->facts());
  const bool is_whole = co_await sink.send_end();

  if (relay != nullptr && session.record) {
    session.record->usage = relay->facts().usage;
    session.record->took_s = to_seconds(io::now() - session.arrived);
    services.recorder->add(std::move(*session.record));
  }
  ++services.counters
        .responses[std::min<std::size_t>(session.exchange.status(), services.counters.responses.size() - 1)];
  if (session.exchange.status() == 429) services.accounts.usage.add_refusal({session.who.name, session.who.is_listed});
  if (session.config.log.access) log_access(session, is_whole, used);
}

}  // namespace kvroute
