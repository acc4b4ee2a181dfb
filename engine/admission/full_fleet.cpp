#include "engine/admission/full_fleet.hpp"

#include <cmath>

namespace kvroute {
namespace {

// Where a token takes this many times the fixed part of a step, a larger batch could add only a tenth to the
// throughput, and would slow every reply.
constexpr double kLargeBatch = 10;

// Slow tokens begin no refusals, unless the operator has a goal for them.
bool are_batches_large(const Context& context, const Overload& overload, const SheddingSettings& goals) {
  if (goals.token ? !overload.is_growing() : !overload.has_refused()) return false;
  double step_s = 0, fixed_s = 0;
  for (const Worker* worker : context.workers()) {
    if (worker->booked == 0) return false;
    const Worker::Steps steps = worker->steps(worker->booked, static_cast<double>(worker->context_tokens));
    step_s += steps.step_s / context.candidates().worker_count;
    fixed_s += steps.idle_s / context.candidates().worker_count;
  }
  // Below this, a smaller batch would not be much faster.
  if (step_s < 2 * fixed_s) return false;
  // The measured pace lags, so half of the time is kept for prefills in any case.
  const double token_s = std::max(context.estimates().pace.token_s(step_s), 2 * step_s);
  return token_s > (goals.token ? to_seconds(*goals.token) : kLargeBatch * fixed_s);
}

// An engine cannot interrupt a prefill. So where one prompt keeps a worker busy, a flood leaves one free for the
// others.
bool is_only_one_free(const Context& context) {
  const auto is_free = [](const Worker* worker) { return worker->backlog.all().count == 0; };
  const auto is_filled_by_one = [&](const Worker* worker) { return context.busy_at(*worker) == 1U; };
  // A limit that is being checked must be allowed to prove wrong.
  const auto is_serial = [&](const Worker* worker) { return is_filled_by_one(worker) || worker->is_said_to_queue(); };
  const auto workers = context.workers();
  return workers.size() > 1 && std::ranges::count_if(workers, is_free) < 2 &&
         std::ranges::any_of(workers, is_filled_by_one) && std::ranges::all_of(workers, is_serial);
}

}  // namespace

bool is_fleet_full(const Context& context, const Stake& stake, const SheddingSettings& goals, bool has_line) {
  const Request& request = context.request();
  const Overload& overload = stake.demand.overload;
  const bool has_point = request.weight > 0 || overload.is_growing() || overload.has_refused();
  if (!has_point && !has_line) return false;
  const bool is_flood = request.streamed && stake.is_flood();
  if (are_batches_large(context, overload, goals) || (is_flood && is_only_one_free(context))) return true;

  // A line that has lost its point or its evidence is let in by doublings, so that a wrong guess swamps no engine.
  const double slack = has_point ? 1 : std::exp2(overload.calm_periods());
  const ThroughputCurve& curve = request.streamed ? context.estimates().first_tokens : context.estimates().replies;
  const bool is_backed_up = has_line || stake.has_waited() || overload.has_refused();
  const double most_untried = is_backed_up ? curve.next_to_try().value_or(UINT32_MAX) : HUGE_VAL;

  return std::ranges::all_of(context.workers(), [&](const Worker* worker) {
    // Its engine gets one more than it runs, so that it never waits for us.
    if (worker->batch_limit() != 0 && worker->booked > slack * worker->batch_limit()) return true;
    const std::optional<std::uint32_t> full_at = curve.full_at(worker->handle.slot);
    const double most = slack * (full_at ? *full_at : most_untried);
    if (request.streamed) {
      // A prefill that has begun cannot be passed, so a flood gets none beyond what keeps the worker busy.
      const std::uint32_t streams = worker->backlog.streams().count;
      return streams >= most || (is_flood && streams >= context.busy_at(*worker).value_or(UINT32_MAX));
    }
    // A whole reply shows no first token, so the engine's own count of its queue tells sooner.
    if (worker->booked >= most) return true;
    const std::optional<std::uint32_t> reported = worker->queue_limit.value(overload.has_refused());
    return reported && context.now() <= worker->foreign.fresh_until &&
           worker->inflight(context.now()) >= slack * *reported;
  });
}

}  // namespace kvroute
