#include "engine/pipeline/epochs.hpp"

#include "base/text.hpp"
#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::seconds kLongestWaitForMeasurement(3);
constexpr std::chrono::milliseconds kLookForMeasurement(20);

io::Task<> check_signs(Transaction& txn, WorkerHandle worker) {
  const bool has_ended = co_await check_weight_signs(txn.services.dispatcher, txn.client, worker, txn.cancel);
  if (has_ended) txn.services.measure_soon(worker);
}

bool is_unmeasured(const Worker* worker) { return !worker->epoch.traits && worker->healthy && !worker->asleep; }

bool needs_measurement(Router& router, Transaction& txn, Time now) {
  const Request& request = txn.scan.request;
  // One that was measured in an earlier epoch will be again in a moment.
  const auto is_due = [](const Worker* each) { return is_unmeasured(each) && each->epoch.previous; };
  if (!request.continues) return std::ranges::any_of(router.registry().kv_movers(), is_due);
  const bool awaits_author = txn.resumption->awaits_author(router);
  const auto may_continue = [&](const Worker* each) { return router.gate().may_continue(request, *each); };
  const auto may_come_to = [&](const Worker* each) {
    return is_unmeasured(each) && std::ranges::count(request.failed_workers, each->handle) == 0;
  };
  return std::ranges::none_of(router.allowed_workers(request, now), may_continue) &&
         (awaits_author || std::ranges::any_of(router.registry().workers().all(), may_come_to));
}

}  // namespace

io::Task<bool> confirm_transfer(Transaction& txn, Reservation& reader) {
  const WorkerHandle source = reader.leg.incoming->grant.source_handle();
  co_await check_signs(txn, source);
  co_await check_signs(txn, reader.leg.handle);
  co_return reader.may_take_kv();
}

io::Task<bool> confirm_plan(Transaction& txn, ReservedPlan& legs) {
  const Request& request = txn.scan.request;
  const Leg& leg = legs.back().leg;
  if (leg.incoming) {
    const bool holds = co_await confirm_transfer(txn, legs.back());
    if (!holds) co_return false;
  } else if (request.continues || leg.load_kv) {
    co_await check_signs(txn, leg.handle);
  }
  co_return txn.services.dispatcher.with([&](Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(leg.handle);
    if (request.continues) return worker != nullptr && router.gate().may_continue(request, *worker);
    return leg.incoming || !leg.worker->needs_prefill_leg() || !needs_measurement(router, txn, now);
  });
}

io::Task<bool> confirm_author(Transaction& txn) {
  co_await check_signs(txn, txn.handle);
  co_return txn.resumption->has_known_author();
}

io::Task<> await_measurements(Transaction& txn) {
  const Time deadline = io::now() + kLongestWaitForMeasurement;
  const auto must_wait = [&txn](Router& router, Time now) { return needs_measurement(router, txn, now); };
  while (io::now() < deadline && !txn.cancel.requested() && txn.services.dispatcher.with(must_wait))
    co_await txn.exchange.loop.sleep_until(io::now() + kLookForMeasurement);
}

io::Task<> label_reply(Transaction& txn, const Leg& leg, const Relay& relay, ReplySink& sink) {
  if (txn.exchange.status() != 0 || !txn.route.writes_tokens()) co_return;
  std::string version = relay.facts().weights_version;
  if (version.empty() &&
      (leg.has_labelled_weights || engine_with_version_route(leg.version_route).has_them_only_to_train))
    version = co_await ask_for_version(txn.services.dispatcher, txn.client, leg, txn.cancel);
  if (!version.empty()) sink.add_header("x-kvroute-weights-version", printable(version));
}

io::Task<bool> is_paused_now(Transaction& txn, const Leg& leg) {
  const AskEngine ask = asker_of(txn.client, *leg.worker, kSignTimeout, txn.cancel);
  const std::optional<bool> said = co_await is_paused(ask, engine_with_version_route(leg.version_route));
  co_return said.value_or(false);
}

void note_abort(Transaction& txn, const Leg& leg) { txn.services.dispatcher.update(leg.handle, update::Aborted{}); }

}  // namespace kvroute
