#include "engine/routing/placements.hpp"

namespace kvroute {
namespace {

kvr_progress progress(BookingId id, const Ledger::Booking& booking, std::uint32_t outcome, Time now,
                      const Usage& usage = {}) {
  return {
      .struct_size = sizeof(kvr_progress),
      .outcome = outcome,
      .placement_id = id,
      .worker = {booking.worker.slot, booking.worker.generation, {booking.spec->id.data(), booking.spec->id.size()}},
      .elapsed_s = to_seconds(now - booking.placed_at),
      .prompt_tokens = usage.prompt_tokens.value_or(KVR_NONE),
      .cached_tokens = usage.cached_tokens.value_or(KVR_NONE),
      .output_tokens = usage.output_tokens.value_or(KVR_NONE),
      .ending = static_cast<std::uint32_t>(usage.ending)};
}

// A request that has just left shared each step with those that are still there. Tenants are charged by the stated
// costs.
double decode_work_s(const Worker& worker, const Usage& usage) {
  const double batch = worker.booked + 1.0;
  // Its first token comes with its prefill.
  return (std::max(usage.output_tokens.value_or(usage.token_events), 1U) - 1) *
         worker.stated_costs().decode_step_s(batch, static_cast<double>(worker.context_tokens)) / batch;
}

// In the pool's figures, and in those of its tenant there.
template <class Count>
void count_in_both(const Ledger::Booking& booking, Count count) {
  count(*booking.stats);
  if (booking.tenant_stats) count(*booking.tenant_stats);
}

}  // namespace

Plan Placements::book(Arrival arrival, Pool& pool, kvr_decision decision, Time now) {
  Context& context = selector_.context();
  const Request& request = context.request();
  shadows_.compare(pool, selector_, decision);
  Plan plan = selector_.make_plan(request, pool, decision, now);
  if (request.wants_kv && decision.kdn != KVR_NONE) state_.gate.count(context.question(decision.kdn, decision.worker));

  Leg& last = plan.legs.back();
  if (!last.incoming) last.denial = context.sources().count_denial(decision.worker);
  if (request.keeps_candidates) last.candidates = context.leading(decision.worker);
  last.step_s = context.candidates().workers[decision.worker]->step_s;
  last.skipped_stages = selector_.stages().skipped(pool);
  if (!context.has_fallen_back()) last.chooser = pool.chooser;
  last.has_strategys_scores = context.has_scores();

  // The strategy follows the last leg, and sees the candidates as they were before the booking.
  const kvr_placement placed{.struct_size = sizeof placed,
                             .worker = decision.worker,
                             .kdn = decision.kdn,
                             .id = state_.ledger.next_id() + plan.legs.size() - 1,
                             .word = decision.word,
                             .prefill_worker = decision.prefill_worker,
                             .kv_source = decision.kv_source};
  std::array followers{Follower(pool.strategy(), context.asking(), placed),
                       shadows_.follow(pool, context.asking(), placed)};

  const Ledger::Booking* prefill = nullptr;
  for (Leg& leg : plan.legs) {
    Ledger::Booking& booking = book_leg(arrival, leg, pool, now);
    if (prefill == nullptr) prefill = &booking;
    if (leg.booking != placed.id) continue;
    count(arrival, leg, *prefill, now);
    booking.followers.swap(followers);
  }
  return plan;
}

Ledger::Booking& Placements::book_leg(Arrival arrival, Leg& leg, Pool& pool, Time now) {
  const Request& request = selector_.context().request();
  Ledger::Booking& booking =
      state_.ledger.book(request, leg, selector_.context().bytes_per_token(), arrival.first_try, now);
  if (state_.peers.is_publishing()) state_.peers.publish(state_.ledger.last_placed(leg.booking, request));
  booking.stats = pool.stats;
  booking.tenant_stats = pool.stats_of(request.tenant, state_.settings.tenants);
  booking.arrived_at = arrival.at - request.delay;
  // A decoder's silence may be its prefill worker's.
  if (request.has_prefill && leg.kind != LegKind::decode)
    state_.outliers.asked(*state_.registry.workers().find(leg.handle), now);
  return booking;
}

void Placements::count(Arrival arrival, Leg& leg, const Ledger::Booking& booking, Time now) {
  const std::uint32_t cached = booking.kind == LegKind::pulled ? booking.held_tokens : booking.predicted.cached_tokens;
  leg.tokens = booking.predicted.tokens;
  leg.cached_tokens = cached;
  leg.prefill_s = booking.prefill_s;
  count_in_both(booking, [&](PoolStats& stats) {
    ++stats.placed;
    stats.prompt_tokens += booking.predicted.tokens;
    stats.predicted_cached_tokens += cached;
    stats.queue_wait.add(to_seconds(now - arrival.at));
  });
  if (leg.incoming) {
    TransferStats& transfers = booking.stats->transfers.at(static_cast<std::size_t>(leg.incoming->grant.kind()));
    ++transfers.planned;
    transfers.tokens += leg.incoming->moved_tokens;
  }
  selector_.count_placement();
}

void Placements::transfer_took(BookingId id, Duration took, Time now) {
  Ledger::Booking& booking = state_.ledger.at(id);
  Worker* reader = state_.registry.workers().find(booking.worker);
  if (reader != nullptr && booking.transit) booking.transit->note_time(state_.registry, *reader, to_seconds(took), now);
}

void Placements::transfer_missed(BookingId id) {
  Ledger::Booking& booking = state_.ledger.at(id);
  if (booking.transit) ++booking.stats->transfers.at(static_cast<std::size_t>(booking.transit->kind)).failed;
  booking.transit.reset();
}

void Placements::transfer_failed(BookingId id, Time now) {
  const Ledger::Booking& booking = state_.ledger.at(id);
  Worker* reader = state_.registry.workers().find(booking.worker);
  if (reader != nullptr && booking.transit) reader->transfers.failed_sources.note(booking.transit->source.slot, now);
  transfer_missed(id);
}

void Placements::first_token(BookingId id, Time now) {
  Ledger::Booking* booking = state_.ledger.first_token(id, now);
  if (booking == nullptr) return;
  state_.changes.got_room(booking->worker.slot);
  state_.peers.publish({PeerEvent::Kind::first_token, id, now});
  if (Worker* worker = state_.registry.workers().find(booking->worker); worker != nullptr && booking->has_prefill)
    state_.outliers.answered(*worker, now - booking->placed_at, now);
  if (booking->kind != LegKind::prefill)
    count_in_both(*booking, [&](PoolStats& stats) { stats.first_token.add(to_seconds(now - booking->arrived_at)); });
  for (const Follower& follower : booking->followers)
    follower.first_token(progress(id, *booking, KVR_OUTCOME_RUNNING, now), now);
}

Placements::Ended Placements::finish(BookingId id, Outcome outcome, Time now, Usage usage, Blame blame) {
  Ledger::Booking booking = state_.ledger.finish(id, outcome, usage, now);
  state_.changes.got_room(booking.worker.slot);
  Ended ended{booking.started || outcome != Outcome::cancelled};
  const bool is_prefilled = booking.started || outcome == Outcome::ok;
  state_.peers.publish(
      {.kind = is_prefilled ? PeerEvent::Kind::prefilled_and_ended : PeerEvent::Kind::ended_before_prefill,
       .id = id,
       .at = now,
       .ending = usage.ending});
  // A dead engine's API server still counts tokens, and a sound one replays a response that has failed.
  if (Worker* worker = state_.registry.workers().find(booking.worker); worker != nullptr && booking.has_prefill) {
    // A leg that is called off may have been waiting for another worker.
    if (!booking.started &&
        (blame == Blame::worker || (outcome == Outcome::cancelled && booking.kind != LegKind::decode))) {
      state_.outliers.went_unanswered(*worker, now);
    } else if (!booking.started) {
      state_.outliers.answered(*worker, now - booking.placed_at, now);
    }
    ended.decode_s = decode_work_s(*worker, usage);
    if (outcome == Outcome::ok) worker->health.succeeded();
    if (outcome == Outcome::ok && booking.transit) worker->transfers.failed_sources.clear(booking.transit->source.slot);
    if (outcome == Outcome::ok && booking.timing.to_first_token && usage.token_events > 1) {
      const Duration generation = now - booking.placed_at - *booking.timing.to_first_token;
      // A slow client would make it look slower, so only the reports of streams under way can count against it.
      const Duration per_token = generation / (usage.token_events - 1);
      if (per_token <= worker->health.pace()) worker->health.note_pace(per_token, now);
    }
    if (blame == Blame::worker) state_.outliers.blame(*worker, now);
    if (blame == Blame::unknown) state_.outliers.note_unblamed_failure(*worker, now);
  }

  count_in_both(booking, [&](PoolStats& stats) {
    if (booking.has_prefill && usage.prompt_tokens && usage.cached_tokens) {
      stats.reported_prompt_tokens += *usage.prompt_tokens;
      stats.reported_cached_tokens += std::min(*usage.cached_tokens, *usage.prompt_tokens);
    }
    if (booking.kind == LegKind::prefill) return;
    ++stats.outcomes.at(static_cast<std::size_t>(outcome) - 1);
    if (outcome == Outcome::ok) stats.duration.add(to_seconds(now - booking.arrived_at));
  });
  for (Follower& follower : booking.followers)
    state_.pools.release(follower.done(progress(id, booking, static_cast<std::uint32_t>(outcome), now, usage), now));
  return ended;
}

}  // namespace kvroute
