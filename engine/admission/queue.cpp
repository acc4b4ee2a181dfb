#include "engine/admission/queue.hpp"
#include <ranges>
#include "base/text.hpp"
#include "engine/admission/full_fleet.hpp"

namespace kvroute {
namespace {

// A plugin cannot make the router spin.
constexpr double kShortestRetryS = 0.002;
// A client that leaves sooner has not left for the delay. A router that stops gives its waiters this long, which is all
// that most of them need.
constexpr std::chrono::seconds kNoticeable(1);
// The first refusal awaits the check of a measured limit, but no longer than this.
constexpr std::chrono::seconds kLongestTrial(30);

void count_wait(Waiter& waiter, Time now) {
  if (waiter.reason) waiter.waited[*waiter.reason] += now - waiter.counted_until;
  waiter.counted_until = now;
}

// By the stated costs. Were it by the learned ones, turns that were given before a change would not compare with later
// ones, and their requests could be passed over until their time is up.
double charge_s(const WorkerSpec& worker, double cached_tokens, double tokens) {
  return worker.costs.value_or(CostModel()).prefill_s(std::min(cached_tokens, tokens), tokens, 0);
}

}  // namespace

bool Queue::may_wait(const Waiter& waiter) const {
  return waiter.on_routed && state_.settings.queue.max_length != 0 &&
         (stops_at_ == kNever || !waiter.request->is_retry());
}

Routed Queue::route(const Request& request, Time now, OnRouted on_routed) {
  state_.ledger.release_guessed_prefills(now);
  const bool has_permit = request.permit != nullptr && *request.permit;
  const Held held{++tickets_};
  Waiter waiter{.request = &request,
                .on_routed = std::move(on_routed),
                .arrival = {now, kept_places_.first_try_of(request, now)},
                .permit = has_permit ? std::move(*request.permit)
                                     : tenants_.permit(request.tenant, state_.settings.tenants.of(request.tenant)),
                .rank = {.ticket = held.ticket}};
  Evaluator::Verdict verdict = evaluator_.evaluate(waiter, may_wait(waiter), now);
  Demand* demand = waiter.stake ? &waiter.stake->demand : nullptr;
  Routed routed = held;
  if (auto* wait = std::get_if<Wait>(&verdict); wait != nullptr && may_wait(waiter)) {
    Waiter& added = waiters_.add(std::move(waiter));
    std::optional<Refusal> refusal = hold(added, std::move(*wait), now);
    if (!refusal) refusal = find_place_for(added, now);
    if (refusal) {
      routed = *std::move(refusal);
      Waiter taken = waiters_.take(added);
      conclude(taken, &routed, now);
    } else {
      added.permit.queue();
      wake_ups_.added(added, now);
    }
  } else {
    if (auto* plan = std::get_if<Plan>(&verdict)) {
      routed = std::move(*plan);
    } else {
      routed = wait != nullptr ? std::move(wait->refusal) : std::get<Refusal>(std::move(verdict));
    }
    conclude(waiter, &routed, now);
  }
  if (demand != nullptr) review(*demand, now);
  return routed;
}

std::optional<Refusal> Queue::hold(Waiter& waiter, Wait wait, Time now) {
  if (now >= stops_at_) return Refusal{Refusal::Reason::stopping};
  const Duration waited = waiter.waited[wait.reason];
  const bool is_outdated =
      wait.reason == WaitReason::no_model && waiter.request->model_wait->chosen_at < models_renamed_at_;
  if (waited >= wait.longest || is_outdated) return std::move(wait.refusal);
  Time deadline = std::min(now + (wait.longest - waited), stops_at_);
  Rank rank{waiter.request->priority, false, waiter.turn(), wait.priority, waiter.rank.ticket};

  if (Stake* stake = waiter.stake.get()) {
    // The selector has loaded it if it waits for either of these.
    if (wait.reason >= WaitReason::worker_busy && !stake->has_waited()) {
      Context& context = selector_.context();
      const std::span cached(context.prefix()->cached_tokens, context.workers().size());
      stake->wait(cached.empty() ? 0
                                 : charge_s(*context.workers().front()->spec, std::ranges::max(cached), stake->tokens));
      // A conversation that is back and has to wait must not count as one that has ended.
      context.estimates().returns.note_arrival(context.prompt().chain().blocks, waiter.arrival.first_try);
    }
    stake->count_as_load(wait.reason == WaitReason::worker_busy);
    const Overload& overload = stake->demand.overload;
    const std::optional<Duration> patience = overload.patience();
    if (wait.is_for_load && !overload.has_refused())
      stake->demand.is_held_on_trial = is_on_trial(selector_.context(), *stake, state_.settings.shedding);
    // Streams wait least with the short ones first, so only a steep or proven overload changes that order.
    const bool keeps_order = waiter.request->streamed && !overload.has_refused() && !overload.is_steep();
    stake->may_be_shed = wait.is_for_load && !waiter.request->is_retry() && !stake->is_light();
    if (patience && stake->may_be_shed && !keeps_order) {
      rank.is_excess = waited >= *patience;
      if (!rank.is_excess) deadline = std::min(deadline, now + (*patience - waited));
      if (rank.is_excess) {
        stake->stop_waiting();
        rank.turn = -to_seconds(waiter.arrival.at.time_since_epoch());  // The newest is the most likely to be of use.
      }
      if (rank.is_excess && overload.refuses_at_once(now) && rank.client_priority >= stake->demand.spared_below)
        return Refusal{.reason = Refusal::Reason::overloaded, .retry_after = overload.retry_after()};
    }
  }
  if (wait.reason == WaitReason::no_room && waiter.reason != wait.reason) ++waiter.pool->waits_for_room;
  waiter.reason = wait.reason;
  waiter.counted_until = now;
  waiters_.refile(waiter, rank, wait.waits_for, deadline);
  if (wait.retry_s > 0)
    wake_ups_.remind(wait.waits_for,
                     now + from_seconds(std::max(std::min(wait.retry_s, to_seconds(wait.longest)), kShortestRetryS)));
  return std::nullopt;
}

std::optional<Refusal> Queue::find_place_for(const Waiter& waiter, Time now) {
  if (!waiter.permit.may_queue(state_.settings.tenants.of(waiter.request->tenant))) {
    Refusal full{.reason = Refusal::Reason::tenant_full, .retry_after = waiter.permit.time_to_place(now)};
    // The tenant's own excess makes way, or it would leave no place for the requests that can still be of use.
    for (const auto& [rank, other] : waiters_.of_commonest_kind() | std::views::reverse) {
      if (!rank.is_excess) break;
      if (other == &waiter || other->request->tenant != waiter.request->tenant) continue;
      answer(*other, full, now);
      return std::nullopt;
    }
    return full;
  }
  if (waiters_.size() <= state_.settings.queue.max_length) return std::nullopt;
  // A tenant that has filled the queue makes way for the others.
  Refusal full{waiter.reason == WaitReason::tenant_limit ? Refusal::Reason::tenant_full : Refusal::Reason::queue_full};
  const std::map<Rank, Waiter*>& most = waiters_.of_commonest_kind();
  Waiter& last = *std::next(most.rbegin(), most.rbegin()->second == &waiter && most.size() > 1 ? 1 : 0)->second;
  const auto is_light = [](const Waiter& each) { return each.stake && each.stake->is_light(); };
  const bool passes =
      last.rank.is_excess || (is_light(waiter) && !is_light(last)) ||
      std::tuple(waiter.rank.client_priority, waiter.rank.turn) < std::tuple(last.rank.client_priority, last.rank.turn);
  if (!passes || last.request->is_retry()) return full;
  answer(last, Refusal{Refusal::Reason::queue_full}, now);
  return std::nullopt;
}

void Queue::conclude(Waiter& waiter, const Routed* outcome, Time now) {
  const Request& request = *waiter.request;
  count_wait(waiter, now);
  for (std::size_t i = 0; waiter.reason && request.waits != nullptr && i < waiter.waited.all.size(); ++i)
    request.waits->all.at(i) += waiter.waited.all.at(i);
  if (const auto* plan = std::get_if<Plan>(outcome)) {
    waiter.permit.admit(now);
    if (request.permit != nullptr) *request.permit = std::move(waiter.permit);
    const Ledger::Booking& booked = state_.ledger.at(plan->last().booking);
    if (waiter.stake) waiter.stake->placed(charge_s(*booked.spec, booked.held_tokens, booked.predicted.tokens));
    admitted_.emplace(plan->last().booking,
                      Admitted{std::move(waiter.permit), std::move(waiter.stake), waiter.arrival.at});
    return;
  }
  if (waiter.waited[WaitReason::no_room] != Duration() || waiter.reason == WaitReason::no_room)
    kept_places_.keep(request, waiter.arrival.first_try, now);
  const auto* refusal = std::get_if<Refusal>(outcome);
  if (waiter.stake) waiter.stake->is_unserved = refusal != nullptr || now - waiter.arrival.at >= kNoticeable;
  if (refusal != nullptr && refusal->reason == Refusal::Reason::overloaded) ++waiter.pool->shed;
  if (refusal != nullptr && refusal->reason == Refusal::Reason::no_room) ++waiter.pool->refused_for_room;
}

void Queue::answer(Waiter& waiter, Routed outcome, Time now) {
  Waiter taken = waiters_.take(waiter);
  conclude(taken, &outcome, now);
  taken.on_routed(std::move(outcome));
}

void Queue::evaluate_again(Waiter& waiter, Time now) {
  count_wait(waiter, now);
  state_.ledger.release_guessed_prefills(now);
  Evaluator::Verdict verdict = evaluator_.evaluate(waiter, true, now);
  if (auto* plan = std::get_if<Plan>(&verdict)) return answer(waiter, std::move(*plan), now);
  if (auto* refusal = std::get_if<Refusal>(&verdict)) return answer(waiter, std::move(*refusal), now);
  if (std::optional<Refusal> refusal = hold(waiter, std::get<Wait>(std::move(verdict)), now))
    answer(waiter, *std::move(refusal), now);
}

void Queue::process(Time now) {
  wake_ups_.run_round([&](Waiter& waiter) { evaluate_again(waiter, now); }, now);
  selector_.context().clear_tentative();
}

bool Queue::withdraw(Held held, Time now) {
  Waiter* waiter = waiters_.find(held.ticket);
  if (waiter == nullptr) return false;
  wake_ups_.remind(waiter->waits_for, now);
  Waiter taken = waiters_.take(*waiter);
  conclude(taken, nullptr, now);
  return true;
}

void Queue::stop(Time now) {
  stops_at_ = std::min(stops_at_, now + kNoticeable);
  for (auto& [ticket, waiter] : waiters_.all())
    waiters_.refile(waiter, waiter.rank, waiter.waits_for, std::min(waiter.deadline, stops_at_));
  wake_ups_.wake_by(now);
}

void Queue::end_model_waits(Time now) {
  models_renamed_at_ = now;
  for (auto& [ticket, waiter] : waiters_.all()) {
    if (waiter.reason == WaitReason::no_model) waiters_.refile(waiter, waiter.rank, waiter.waits_for, now);
  }
  wake_ups_.wake_by(now);
}

void Queue::finish(BookingId id, Placements::Ended ended, Time now) {
  auto entry = admitted_.extract(id);
  if (entry.empty() || !entry.mapped().stake) return;
  std::unique_ptr<Stake>& stake = entry.mapped().stake;
  Demand& demand = stake->demand;
  stake->finished(ended.decode_s);
  stake->is_unserved = !ended.was_answered && now - entry.mapped().arrived >= kNoticeable;
  stake.reset();
  review(demand, now);
}

void Queue::review(Demand& demand, Time now) {
  const Overload::Change change = demand.overload.review(now, demand.waiting != 0);
  demand.estimates.is_overloaded = demand.overload.is_growing() || demand.overload.has_refused();
  if (change == Overload::Change::none) return;
  std::vector<Waiter*> excess;
  for (auto& [ticket, waiter] : waiters_.all()) {
    if (!waiter.stake || &waiter.stake->demand != &demand || waiter.reason != WaitReason::worker_busy) continue;
    count_wait(waiter, now);
    const bool is_late = waiter.waited[WaitReason::worker_busy] >= demand.overload.patience().value_or(Duration::max());
    if (is_late && waiter.stake->may_be_shed) excess.push_back(&waiter);
    if (change != Overload::Change::judges) waiters_.refile(waiter, waiter.rank, waiter.waits_for, now);
  }
  wake_ups_.wake_by(now);
  const bool is_news = !demand.overload.has_refused();
  if (change == Overload::Change::sets_aside) {
    demand.estimates.first_tokens.doubt(now);
    demand.estimates.replies.doubt(now);
  }
  if (change != Overload::Change::judges || excess.empty()) return;
  if (is_news && demand.is_held_on_trial && now - excess.front()->arrival.at < kLongestTrial) return;
  if (!demand.overload.refuses(excess.size(), now)) return;
  if (state_.settings.log && is_news) {
    state_.settings.log(log::Level::warn, fmt::format("the workers of the model {} get more requests than they can "
                                                      "serve, so the router refuses the excess with 429",
                                                      printable(excess.front()->request->model)));
  }
  // A better priority is spared, unless it makes up a good part of the excess.
  std::ranges::sort(excess, {}, &Waiter::rank);
  demand.spared_below = excess[excess.size() / 4]->rank.client_priority;
  std::erase_if(excess, [&](const Waiter* waiter) { return waiter->rank.client_priority < demand.spared_below; });
  for (Waiter* waiter : excess)
    answer(*waiter, Refusal{.reason = Refusal::Reason::overloaded, .retry_after = demand.overload.retry_after()}, now);
}

}  // namespace kvroute
