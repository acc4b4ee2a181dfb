#include "engine/admission/full_fleet.hpp"

#include <cmath>

namespace kvroute {
namespace {

// Where a token takes this many times the fixed part of a step, a larger batch could add only a tenth to the
// throughput, and would slow every reply.
constexpr double kLargeBatch = 10;
// On a GPU, the fixed part of a step is worth at least so many short requests.
constexpr double kFewestInStep = 24, kShortContext = 1000;
// A strategy may give a worker this many times its limit while another has room, and more for so many cached tokens.
constexpr double kOverfull = 1.25, kLeadTokens = 256;

// Slow tokens begin no refusals, unless the operator has a goal for them.
bool are_batches_large(const Context& context, const Overload& overload, const SheddingSettings& goals) {
  if (goals.token ? !overload.is_growing() : !overload.has_refused()) return false;
  double step_s = 0, fixed_s = 0;
  for (const Worker* worker : context.workers()) {
    if (worker->booked == 0) return false;
    step_s +=
        worker->step_s(worker->booked, static_cast<double>(worker->context_tokens)) / context.candidates().worker_count;
    // A queue for a few slots looks like steps with no fixed part, and is no batch.
    const CostModel costs = worker->costs();
    fixed_s += std::max(costs.step_s, kFewestInStep * (costs.decode_s + kShortContext * costs.context_s)) /
               context.candidates().worker_count;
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

// By what is stated of its engine, or what the engine says itself.
bool is_engine_full(const Context& context, const Worker& worker, const Overload& overload, double slack) {
  // It gets one more than it runs, so that it never waits for us.
  if (worker.batch_limit() != 0 && worker.booked > slack * worker.batch_limit()) return true;
  // A whole reply shows no first token, so the engine's own count of its queue tells sooner.
  const std::optional<std::uint32_t> reported = worker.queue_limit.value(overload.has_refused());
  return !context.request().streamed && reported && context.now() <= worker.foreign.fresh_until &&
         worker.inflight(context.now()) >= slack * *reported;
}

const ThroughputCurve& curve_of(const Context& context) {
  return context.request().streamed ? context.estimates().first_tokens : context.estimates().replies;
}

bool has_point(const Context& context, const Stake& stake) {
  return context.request().weight > 0 || stake.demand.overload.is_growing() || stake.demand.overload.has_refused();
}

bool is_flood(const Context& context, const Stake& stake) { return context.request().streamed && stake.is_flood(); }

// Returns the test of whether one worker has so many `times` the requests that fill it.
auto fullness(const Context& context, const Stake& stake, bool has_line, double times = 1) {
  const bool is_streamed = context.request().streamed, floods = is_flood(context, stake);
  const Overload& overload = stake.demand.overload;
  // A line that has lost its point or its evidence is let in by doublings, so that a wrong guess swamps no engine.
  const double slack = times * (has_point(context, stake) ? 1 : std::exp2(overload.calm_periods()));
  const ThroughputCurve& curve = curve_of(context);
  const bool is_backed_up = has_line || stake.has_waited() || overload.has_refused();
  const double most =
      slack * curve.full_at().value_or(is_backed_up ? curve.next_to_try().value_or(UINT32_MAX) : UINT32_MAX);

  // The proof of a flood comes too late for what the engines were given by then. Where a round of requests waits, it
  // costs little to act sooner for an engine whose next step is full anyway.
  const bool is_suspect = is_streamed && stake.demand.waiting >= context.workers().size() && stake.may_be_flood();

  return [=, &context, &overload](const Worker* worker) {
    if (is_engine_full(context, *worker, overload, slack)) return true;
    const std::uint32_t open = is_streamed ? worker->backlog.streams().count : worker->booked;
    // A prefill that has begun cannot be passed, so a flood gets none beyond what keeps the worker busy.
    const bool is_limited = floods || (is_suspect && worker->backlog.streams().tokens >= worker->costs().chunk_tokens);
    return open >= most || (is_limited && open >= context.busy_at(*worker).value_or(UINT32_MAX));
  };
}

}  // namespace

bool is_on_trial(const Context& context, const Stake& stake, const SheddingSettings& goals) {
  // A flood is held below the limit, so no check of that would end.
  if (is_flood(context, stake) && std::ranges::all_of(context.workers(), &Worker::is_said_to_queue)) return false;
  const Overload& overload = stake.demand.overload;
  const auto is_full = [&](const Worker* worker) { return is_engine_full(context, *worker, overload, 1); };
  return curve_of(context).is_in_doubt() && !std::ranges::all_of(context.workers(), is_full) &&
         !are_batches_large(context, overload, goals);
}

bool is_fleet_full(const Context& context, const Stake& stake, const SheddingSettings& goals, bool has_line) {
  if (!has_point(context, stake) && !has_line) return false;
  return are_batches_large(context, stake.demand.overload, goals) ||
         (is_flood(context, stake) && is_only_one_free(context)) ||
         std::ranges::all_of(context.workers(), fullness(context, stake, has_line));
}

std::vector<std::uint8_t> open_to_line(Context& context, const Stake& stake) {
  const auto workers = context.workers();
  const auto is_full = fullness(context, stake, true), is_overfull = fullness(context, stake, true, kOverfull);
  const std::uint32_t* cached = context.prefix()->cached_tokens;
  std::optional<std::uint32_t> cached_with_room;
  for (std::size_t i = 0; i < workers.size(); ++i) {
    // A worker that fails at once always has room.
    if (!is_full(workers[i]) && !workers[i]->health.has_errors())
      cached_with_room = std::max(cached_with_room.value_or(0), cached[i]);
  }
  std::vector<std::uint8_t> is_open(workers.size(), 1);
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (cached_with_room && is_overfull(workers[i]) && cached[i] < *cached_with_room + kLeadTokens) is_open[i] = 0;
  }
  return is_open;
}

}  // namespace kvroute
