#include "engine/pipeline/epochs.hpp"

#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::seconds kLongestWaitForMeasurement(3);
constexpr std::chrono::milliseconds kLookForMeasurement(20);

io::Task<> check_signs(Session& session, WorkerHandle worker) {
  const bool has_ended =
      co_await check_weight_signs(session.services.dispatcher, session.client, worker, session.cancel);
  if (has_ended) session.services.measure_soon(worker);
}

bool is_unmeasured(const Worker* worker) { return !worker->epoch.traits && worker->healthy && !worker->asleep; }

bool needs_measurement(Router& router, const Request& request, Time now) {
  // One that was measured in an earlier epoch will be again in a moment.
  const auto is_due = [](const Worker* each) { return is_unmeasured(each) && each->epoch.previous; };
  if (!request.continues) return std::ranges::any_of(router.registry().kv_movers(), is_due);
  const auto may_continue = [&](const Worker* each) { return router.gate().may_continue(request, *each); };
  const auto may_come_to = [&](const Worker* each) {
    return is_unmeasured(each) && std::ranges::count(request.failed_workers, each->handle) == 0;
  };
  return std::ranges::none_of(router.allowed_workers(request, now), may_continue) &&
         std::ranges::any_of(router.registry().workers().all(), may_come_to);
}

}  // namespace

io::Task<bool> confirm_transfer(Session& session, Reservation& reader) {
  const WorkerHandle source = reader.leg.incoming->grant.source_handle();
  co_await check_signs(session, source);
  co_await check_signs(session, reader.leg.handle);
  co_return reader.may_take_kv();
}

io::Task<bool> confirm_plan(Session& session, ReservedPlan& legs) {
  const Request& request = session.scan.request;
  const Leg& leg = legs.back().leg;
  if (leg.incoming) {
    const bool holds = co_await confirm_transfer(session, legs.back());
    if (!holds) co_return false;
  } else if (request.continues || leg.load_kv) {
    co_await check_signs(session, leg.handle);
  }
  co_return session.services.dispatcher.with([&](Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(leg.handle);
    if (request.continues) return worker != nullptr && router.gate().may_continue(request, *worker);
    return leg.incoming || !leg.worker->needs_prefill_leg() || !needs_measurement(router, request, now);
  });
}

io::Task<bool> confirm_author(Session& session) {
  co_await check_signs(session, session.handle);
  co_return session.resumption->has_known_author();
}

io::Task<> await_measurements(Session& session) {
  const Time deadline = io::now() + kLongestWaitForMeasurement;
  const auto must_wait = [&session](Router& router, Time now) {
    return needs_measurement(router, session.scan.request, now);
  };
  while (io::now() < deadline && !session.cancel.requested() && session.services.dispatcher.with(must_wait))
    co_await session.exchange.loop.sleep_until(io::now() + kLookForMeasurement);
}

void note_abort(Session& session, const Leg& leg) { session.services.dispatcher.update(leg.handle, update::Aborted{}); }

}  // namespace kvroute
