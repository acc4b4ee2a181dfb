// Runs a pulled leg. vLLM fetches the prefix itself, and for llama.cpp the router moves it first.
#include "base/random_hex.hpp"
#include "engine/pipeline/engine_call.hpp"
#include "engine/pipeline/slot_move.hpp"
#include "engine/protocol/handoff.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kSourceHeader = "x-kvroute-kv-source";
constexpr double kUsualReplyTokens = 1024;

}  // namespace

io::Task<Next> pull_flow(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  Reservation& reader = legs.back();
  const Incoming& incoming = *reader.leg.incoming;
  WorkerCall call = co_await prepare_call(txn, reader, sink);
  if (call.error || !reader.may_take_kv()) co_return co_await call_and_relay(txn, reader, call, sink);
  if (reader.leg.worker->transfer.connector == Connector::llama_cpp) {
    const Time began = io::now();
    const SlotLeases::Lease slot =
        co_await move_slot(txn, reader, *call.body, stall_time(incoming, txn.config.timeouts.pull));
    txn.summary.attempts.back().kv_load += io::now() - began;
    if (slot) sink.add_header(kSourceHeader, incoming.grant.source().id);
    co_return co_await call_and_relay(txn, reader, call, sink);
  }
  Handoff(incoming.grant, txn.route.api, hash64(random_hex(32))).add_readers_fields(*call.body);
  // A reply that is not streamed shows no first token, so it gets the time to be written too.
  const Request& request = txn.scan.request;
  const double reply_tokens = request.max_tokens != 0 ? request.max_tokens : kUsualReplyTokens;
  call.stalled_at = stall_time(incoming, txn.config.timeouts.pull, request.streamed ? 0 : reply_tokens);
  sink.add_header(kSourceHeader, incoming.grant.source().id);
  co_return co_await call_for_kv_and_relay(txn, reader, call, sink);
}

}  // namespace kvroute
