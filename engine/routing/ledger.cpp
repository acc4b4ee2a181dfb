#include "engine/routing/ledger.hpp"

#include <cassert>
#include <cmath>
#include <utility>

namespace kvroute {
namespace {

constexpr double kLongestGuessS = 3600;

PeerEvent placed_event(BookingId id, const Ledger::Booking& booking) {
  return {.id = id,
          .at = booking.placed_at,
          .worker = booking.spec->id,
          .tokens = booking.predicted.tokens,
          .held_tokens = booking.held_tokens,
          .streamed = booking.streamed,
          .leg = booking.kind};
}

void note_boundaries(const Prompt& prompt, const PrefixIndex::Hit& hit, Prediction& predicted) {
  if (prompt.boundaries.empty() || prompt.boundaries.back().bytes != prompt.size) return;
  predicted.end = prompt.boundaries.back();
  if (prompt.has_preamble) predicted.preamble = prompt.boundaries.front();
  if (hit.position != nullptr) predicted.position = *hit.position;
}

void advance_meter(Worker& worker, Time now) {
  const ForeignLoad foreign = worker.foreign.at(now);
  const Backlog::Sum& queued = worker.backlog.all();
  worker.meter.advance(worker.costs(), {static_cast<double>(foreign.requests), static_cast<double>(foreign.tokens)},
                       queued.seconds, static_cast<double>(queued.tokens), now);
}

// With what has probably been done of the prefill that is under way.
WorkMeter::Reading read_meter(const Worker& worker, Time now) {
  WorkMeter::Reading reading = worker.meter.sums();
  reading.at = now;
  if (worker.backlog.all().count == 0) return reading;
  const Backlog::Prefill& oldest = worker.backlog.oldest();
  const auto queued = static_cast<double>(worker.backlog.all().tokens);
  const double done = oldest.seconds > 0 ? std::max(worker.backlog.done_s(now), 0.0) / oldest.seconds : 0;
  reading.tokens += done * oldest.tokens;
  reading.pairs += done * oldest.pairs;
  reading.queued_tokens = queued - done * oldest.tokens;
  // Those behind it may have shared its steps.
  reading.doubtful_tokens = 0.3 * done * oldest.tokens + 0.5 * std::min<double>(queued, worker.costs().chunk_tokens);
  return reading;
}

double pairs_of(const Ledger::Booking& booking) {
  return (std::pow(booking.predicted.tokens, 2) - std::pow(booking.held_tokens, 2)) / 2;
}

BlockLink::Counts counts_of(const Ledger::Booking& booking, const Usage& usage) {
  const std::uint32_t expected = booking.is_fed() ? booking.predicted.cached_tokens : booking.held_tokens;
  return {usage.prompt_tokens.value_or(booking.predicted.tokens),
          usage.cached_tokens.value_or(expected),
          usage.output_tokens.value_or(0),
          usage.prompt_tokens.has_value(),
          usage.cached_tokens.has_value(),
          booking.predicted.saw_prompt || booking.is_peers};
}

void note_pace(const Ledger::Booking& booking, const Worker& worker, const Usage& usage) {
  const double tokens =
      std::max(usage.output_tokens.value_or(booking.streamed ? usage.token_events : booking.max_tokens), 1U);
  const Duration writing = booking.timing.whole - booking.timing.to_first_token.value_or(Duration());
  const auto context = static_cast<double>(worker.context_tokens + booking.predicted.tokens);
  booking.estimates->pace.note(to_seconds(writing), tokens * worker.step_s(worker.booked + 1, context));
}

EvictionHarm::Request evidence_of(const Ledger::Booking& booking, const Worker& worker, const Usage& usage) {
  const Prediction& predicted = booking.predicted;
  EvictionHarm::Request request{predicted.tokens, predicted.earlier_tokens, predicted.cached_tokens};
  if (predicted.is_exact) request.cached_tokens = predicted.cached_tokens;
  if (usage.cached_tokens && usage.prompt_tokens > 0U && worker.usage_audit.trusts_cached(predicted.api))
    request.cached_tokens = std::uint64_t{predicted.tokens} * *usage.cached_tokens / *usage.prompt_tokens;
  request.engines_miss_share = worker.miss_share.value();
  // A wait for memory would look like a prefill, so the time counts only where the first token came about when due.
  if (booking.timing.as_oldest && worker.has_known_costs()) {
    const double ratio = to_seconds(*booking.timing.as_oldest) / booking.prefill_s;
    if (ratio < 1.5) request.took_as_expected = ratio > 0.67;
  }
  return request;
}

}  // namespace

Ledger::Booking& Ledger::book(const Request& request, Leg& leg, double bytes_per_token, Time arrived, Time now) {
  Worker& worker = *registry_.workers().find(leg.handle);
  PrefixIndex& prefixes = registry_.prefixes();
  const KnowledgePlan& plan = leg.knowledge;
  prompt_.load(request.prompt, plan, bytes_per_token, &prefixes.positions());
  const BlockChain& chain = prompt_.chain();
  const ModelMatch model = worker.models.match(request.model_request());
  const PrefixIndex::Hit hit = prefixes.hit(chain, worker);
  leg.booking = ++last_id_;
  Booking& booking = bookings_[leg.booking];
  booking = {.worker = worker.handle,
             .spec = worker.spec,
             .arrived_at = arrived,
             .max_tokens = request.max_tokens,
             .placed_at = now,
             // The end of a prefill leg is always seen.
             .streamed = request.streamed || leg.kind == LegKind::prefill,
             .has_prefill = request.has_prefill,
             .kind = leg.kind,
             .estimates = &registry_.estimates(worker, request.model_request()),
             .predicted = {.api = request.api,
                           .model = std::string(model.canonical),
                           .saw_prompt = request.has_prefill && !request.prompt.is_partly_unseen &&
                                         std::ranges::all_of(plan.items, &KnowledgeItem::present),
                           .loaded_kv = leg.load_kv || leg.incoming,
                           .waited_for_slot = worker.batch_limit() != 0 && worker.inflight(now) >= worker.batch_limit(),
                           .may_wait_for_memory =
                               10 * (prefixes.use(worker).active_tokens + chain.tokens) > 9 * worker.gpu_tokens(),
                           .bytes = request.prompt.in_tokens ? 0 : prompt_.size(),
                           .tokens = request.has_prefill ? chain.tokens : 0,
                           .cached_tokens = hit.tokens,
                           .context_tokens = worker.context_tokens,
                           .rest_was_evicted = !hit.is_exact && prefixes.evicted_after(chain, hit, worker),
                           .cache_factor = worker.cache_correction.factor(),
                           .is_exact = prefixes.is_exact(worker),
                           .offloaded = hit.offloaded}};
  booking.sender = {request.tenant, request.api};
  if (settings_.learns_positions && plan.items.empty()) note_boundaries(request.prompt, hit, booking.predicted);
  if (hit.confirmed && !hit.is_exact && Learner::tells_of_cache(hit.tokens, chain.tokens))
    booking.predicted.hit_depth = prefixes.depth(chain, worker);

  std::uint64_t loaded = 0;
  for (std::size_t i = 0; leg.load_kv && i < plan.items.size(); ++i)
    loaded += plan.may_reuse(i) ? plan.items[i].length : 0;
  booking.held_tokens = std::max(hit.tokens, std::min(prompt_.tokens_of(loaded), chain.tokens - 1));
  if (leg.incoming) {
    booking.held_tokens = std::min(hit.tokens + leg.incoming->tokens, chain.tokens - 1);
    const double rest_s =
        worker.costs().prefill_s(booking.held_tokens, chain.tokens, static_cast<double>(worker.context_tokens));
    booking.transit.emplace(*leg.incoming, registry_, worker, rest_s + leg.incoming->step_s, now);
  }
  enter(leg.booking, booking, worker, chain, model.adapter, mix(settings_.router, leg.booking), now);
  leg.attempt_id = booking.claim.attempt_id;
  return booking;
}

void Ledger::enter(BookingId id, Booking& booking, Worker& worker, const BlockChain& chain, std::string_view adapter,
                   std::uint64_t attempt_id, Time now) {
  ++worker.booked;
  ++worker.placements;
  if (!booking.has_prefill) return;
  assert(booking.held_tokens <= chain.tokens && booking.predicted.tokens == chain.tokens);
  const auto beside = static_cast<double>(registry_.prefixes().use(worker).active_tokens);
  const bool is_last = booking.kind != LegKind::prefill;
  if (is_last)
    booking.predicted.earlier_tokens = booking.estimates->returns.note_arrival(chain.blocks, booking.arrived_at);
  const bool has_moved = booking.kind == LegKind::decode;
  // By the stated costs, so that the unit stays the same while the true ones are learned. The length of a reply is not
  // known yet, so there each request counts alike.
  const CostModel stated = worker.stated_costs();
  if (is_last) booking.to_end = {worker.replies, 1, now};
  if (booking.streamed && !has_moved)
    booking.to_first_token = {worker.first_tokens, stated.step_s + stated.work_s(booking.held_tokens, chain.tokens),
                              now};
  // A block that others have sent before, such as the end of a system prompt, marks no conversation.
  if (is_last && chain.whole_blocks != 0 &&
      (booking.predicted.earlier_tokens != 0 || has_moved ||
       booking.held_tokens <= chain.tokens_in(chain.whole_blocks - 1)))
    booking.last_block = chain.blocks[chain.whole_blocks - 1];
  booking.claim = registry_.prefixes().insert(chain, worker, attempt_id, now);
  booking.prefill_s = worker.costs().prefill_s(booking.held_tokens, chain.tokens, beside) +
                      worker.load_costs.seconds(booking.predicted.offloaded);
  worker.prefill_share.add(worker.costs().work_s(booking.held_tokens, chain.tokens), booking.estimates->pace, now);
  advance_meter(worker, now);
  booking.timing.at_start = read_meter(worker, now);
  // A decode leg waits for its prefill worker, and holds up nothing here.
  if (has_moved) {
    booking.decoding_since = worker.meter.begin_decoding(chain.tokens);
  } else {
    const double tokenizing_s = worker.costs().prompt_s * chain.tokens;
    worker.backlog.add({id, chain.tokens - booking.held_tokens, booking.prefill_s - tokenizing_s, booking.streamed,
                        pairs_of(booking), tokenizing_s + worker.costs().lag_s},
                       booking.placed_at);
  }
  worker.context_tokens += chain.tokens;
  if (!adapter.empty()) worker.adapters.use(adapter);
  // The end of a reply of one token is that of its prefill, so there is nothing to guess.
  if (booking.streamed || has_moved || booking.max_tokens == 1) return;
  // An engine that says that it keeps up is believed, whatever the cost model says.
  const double wait_s = worker.foreign.at(now).is_queue_empty
                            ? booking.prefill_s
                            : worker.backlog.all().seconds - worker.backlog.done_s(now);
  booking.guessed_start = now + from_seconds(std::min(wait_s, kLongestGuessS));
  guessed_starts_.emplace(booking.guessed_start, id);
}

BookingId Ledger::book_for_peer(Worker& worker, const PeerEvent& placed, std::uint64_t router, Time now) {
  const BookingId id = ++last_id_;
  const std::uint32_t tokens = std::max(placed.tokens, 1U);
  Booking& booking = bookings_[id] = {.worker = worker.handle,
                                      .spec = worker.spec,
                                      .arrived_at = std::min(placed.at, now),
                                      .placed_at = std::min(placed.at, now),
                                      .streamed = placed.streamed,
                                      .is_peers = true,
                                      .has_prefill = placed.tokens != 0,
                                      .kind = placed.leg,
                                      .held_tokens = std::min(placed.held_tokens, tokens - 1),
                                      .estimates = &registry_.estimates(worker, {}),
                                      .predicted = {.tokens = placed.tokens}};
  // The last block may be a partial one.
  const auto whole = static_cast<std::uint32_t>(std::max<std::size_t>(placed.prompt.blocks.size(), 1) - 1);
  enter(id, booking, worker, {placed.prompt.blocks, placed.prompt.block_tokens, tokens, whole}, placed.adapter,
        mix(router, placed.id), now);
  ++worker.peer_placements;
  return id;
}

PeerEvent Ledger::last_placed(BookingId id, const Request& request) const {
  const Booking& booking = bookings_.at(id);
  const BlockChain& chain = prompt_.chain();
  PeerEvent event = placed_event(id, booking);
  event.adapter = registry_.workers().find(booking.worker)->models.match(request.model_request()).adapter;
  event.prompt = {{chain.blocks.begin(), chain.blocks.end()}, chain.block_tokens};
  return event;
}

std::vector<PeerEvent> Ledger::own_bookings() const {
  std::vector<PeerEvent> events;
  for (const auto& [id, booking] : bookings_) {
    if (booking.is_peers) continue;
    events.push_back(placed_event(id, booking));
    if (booking.started) events.push_back({PeerEvent::Kind::first_token, id, booking.placed_at});
  }
  std::ranges::sort(events, {}, [](const PeerEvent& event) { return std::pair(event.id, event.kind); });
  return events;
}

void Ledger::end_prefill(BookingId id, Booking& booking, Time now) {
  guessed_starts_.erase({booking.guessed_start, id});
  Worker* worker = registry_.workers().find(booking.worker);
  if (worker == nullptr || !booking.has_prefill) return;
  advance_meter(*worker, now);
  if (booking.decoding_since) return;
  booking.timing.as_oldest = worker->backlog.remove(id, now);
  worker->meter.note_prefill(booking.predicted.tokens - booking.held_tokens, pairs_of(booking));
  booking.decoding_since = worker->meter.begin_decoding(booking.predicted.tokens);
}

void Ledger::release_guessed_prefills(Time now) {
  while (!guessed_starts_.empty() && guessed_starts_.begin()->first <= now) {
    const auto [when, id] = *guessed_starts_.begin();
    end_prefill(id, bookings_.at(id), when);
  }
}

Ledger::Booking* Ledger::first_token(BookingId id, Time now) {
  release_guessed_prefills(now);
  Booking& booking = bookings_.at(id);
  if (std::exchange(booking.started, true)) return nullptr;
  end_prefill(id, booking, now);
  booking.timing.to_first_token = now - booking.placed_at;
  if (Worker* worker = registry_.workers().find(booking.worker)) {
    booking.timing.at_first_token = read_meter(*worker, now);
    if (booking.transit) booking.transit->note_first_token(registry_, *worker, now);
    booking.to_end.begin_answer(worker->replies);
    if (const auto sample = booking.to_first_token.end(worker->first_tokens, true, now))
      booking.estimates->first_tokens.add(*sample, worker->handle.slot, registry_.workers().all().size());
  }
  // The legs of a plan are booked in a row.
  if (const auto decode =
          booking.kind == LegKind::prefill && !booking.is_peers ? bookings_.find(id + 1) : bookings_.end();
      decode != bookings_.end() && decode->second.transit)
    decode->second.transit->note_prefilled(now);
  if (const std::shared_ptr<PrefixCache> cache = booking.claim.cache.lock()) cache->confirm(booking.claim.hold);
  booking.claim.hold.evicted = std::vector<Stretch>();
  return &booking;
}

Ledger::Booking Ledger::finish(BookingId id, Outcome outcome, Usage& usage, Time now) {
  release_guessed_prefills(now);
  auto entry = bookings_.extract(id);
  assert(!entry.empty());
  Booking& booking = entry.mapped();
  if (!booking.started) {
    end_prefill(id, booking, now);
    booking.timing.as_oldest.reset();  // It has ended, but not with a first token.
  }
  booking.timing.whole = now - booking.placed_at;
  booking.timing.ended_in_overload = booking.estimates->is_overloaded;
  // Engines differ in whether they count KV from another worker as cached.
  if (booking.is_fed()) usage.cached_tokens.reset();
  const bool prefilled = booking.started || outcome == Outcome::ok;
  PrefixIndex::release(booking.claim, prefilled ? std::optional(counts_of(booking, usage)) : std::nullopt,
                       {now, usage.ending});
  if (Worker* worker = registry_.workers().find(booking.worker)) {
    assert(worker->booked != 0 && worker->context_tokens >= booking.predicted.tokens);
    --worker->booked;
    advance_meter(*worker, now);
    if (outcome == Outcome::ok) booking.timing.at_end = read_meter(*worker, now);
    if (booking.decoding_since) worker->meter.end_decoding(booking.predicted.tokens, *booking.decoding_since);
    worker->context_tokens -= booking.predicted.tokens;
    assert(worker->backlog.all().count <= worker->booked && (worker->booked != 0 || worker->context_tokens == 0));
    if (prefilled && booking.last_block) {
      booking.estimates->returns.note_end(*booking.last_block, booking.predicted.tokens, usage.ending,
                                          registry_.workers().all().size(), now);
    }
    if (outcome == Outcome::ok && !booking.is_fed())
      worker->usage_audit.fill_in(usage);  // A cut reply may not have come to it.
    booking.to_first_token.end(worker->first_tokens, outcome == Outcome::ok, now);
    if (const auto sample = booking.to_end.end(worker->replies, outcome == Outcome::ok, now))
      booking.estimates->replies.add(*sample, worker->handle.slot, registry_.workers().all().size());
    if (outcome == Outcome::ok && booking.has_prefill && !booking.is_peers && booking.kind != LegKind::prefill) {
      if (usage.counts_steps) note_pace(booking, *worker, usage);
      if (usage.counts_steps && (usage.output_tokens || usage.token_events != 0))
        booking.estimates->reply_lengths.note(booking.sender, usage.output_tokens.value_or(usage.token_events),
                                              booking.max_tokens);
      if (!booking.is_fed()) booking.estimates->eviction_harm.note(evidence_of(booking, *worker, usage));
    }
    if (booking.has_prefill && usage.cached_tokens)
      worker->hit_audit.add(booking.predicted.cached_tokens, *usage.cached_tokens, worker->block_tokens());
    // A worker that has been reset since is no longer the one that this request met.
    if (prefilled && !booking.claim.cache.expired()) learner_.learn(*worker, booking.predicted, usage, booking.timing);
  }
  assert(guessed_starts_.size() <= bookings_.size());
  return std::move(booking);
}

}  // namespace kvroute
