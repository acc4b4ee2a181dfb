#include "engine/routing/ledger.hpp"

#include <cassert>
#include <cmath>
#include <utility>

namespace kvroute {
namespace {

constexpr double kLongestGuessS = 3600;
// In a shorter prompt, the chat template's own tokens are too large a part.
constexpr std::uint64_t kFewestBytesToLearnFrom = 512;
// Beside its prefill, a first token waits for the network and for the step that is under way.
constexpr double kNetworkS = 0.005;
constexpr double kStepsWaited = 1.5;
constexpr std::size_t kSamplesPerWorkerAndReview = 32;

PeerEvent placed_event(BookingId id, const Ledger::Booking& booking) {
  return {.id = id,
          .at = booking.placed_at,
          .worker = booking.spec->id,
          .tokens = booking.tokens,
          .held_tokens = booking.held_tokens,
          .streamed = booking.streamed};
}

}  // namespace

Ledger::Booking& Ledger::book(const Request& request, const Placement& placement, double bytes_per_token, Time now) {
  Worker& worker = *registry_.workers().find(placement.handle);
  PrefixIndex& prefixes = registry_.prefixes();
  const KnowledgePlan& plan = placement.knowledge;
  prompt_.load(request.prompt, plan, bytes_per_token);
  const BlockChain& chain = prompt_.chain();
  const ModelName name = model_name(worker, request.model);
  const PrefixIndex::Use use = prefixes.use(worker);

  const PrefixIndex::Hit hit = prefixes.hit(chain, worker);
  Booking& booking = bookings_[placement.booking];
  booking = {
      .worker = worker.handle,
      .spec = worker.spec,

      .placed_at = now,
      .streamed = request.streamed,
      .model = std::string(name.base),
      .bytes = request.prompt.in_tokens || request.prompt.has_media ? 0 : prompt_.size(),
      .tokens = chain.tokens,
      .cached_tokens = hit.tokens,
      .context_tokens = worker.context_tokens,
      .loaded_kv = placement.load_kv,
      .cache_factor = worker.cache_correction.factor(),
      .used_cache_factor = static_cast<double>(use.cached_tokens) / static_cast<double>(worker.stated_cache_tokens())};
  booking.hit_was_confirmed = hit.confirmed;
  booking.rest_was_evicted = prefixes.evicted_after(chain, booking.cached_tokens, worker);

  std::uint64_t loaded = 0;
  for (std::size_t i = 0; placement.load_kv && i < plan.items.size(); ++i)
    loaded += plan.reusable[i] ? plan.items[i].length : 0;
  booking.held_tokens = std::max(booking.cached_tokens, std::min(prompt_.tokens_of(loaded), chain.tokens - 1));
  enter(placement.booking, booking, worker, chain, name.adapter, now);
  return booking;
}

void Ledger::enter(BookingId id, Booking& booking, Worker& worker, const BlockChain& chain, std::string_view adapter,
                   Time now) {
  const auto beside = static_cast<double>(registry_.prefixes().use(worker).active_tokens);
  booking.claim = registry_.prefixes().admit(chain, worker);
  const double seconds = worker.costs().prefill_s(booking.held_tokens, chain.tokens, beside);
  worker.backlog.add({id, chain.tokens - booking.held_tokens, seconds, booking.streamed}, booking.placed_at);
  ++worker.booked;
  ++worker.placements;
  worker.context_tokens += chain.tokens;
  if (!adapter.empty()) worker.adapters.use(adapter);
  if (booking.streamed) return;
  booking.guessed_start =
      now + from_seconds(std::min(worker.backlog.all().seconds - worker.backlog.done_s(now), kLongestGuessS));
  guessed_starts_.emplace(booking.guessed_start, id);
}

void Ledger::book_for_peer(BookingId id, Worker& worker, const PeerEvent& placed, Time now) {
  const std::uint32_t tokens = std::max(placed.tokens, 1U);
  Booking& booking = bookings_[id] = {.worker = worker.handle,
                                      .spec = worker.spec,
                                      .placed_at = std::min(placed.at, now),
                                      .streamed = placed.streamed,
                                      .is_peers = true,
                                      .held_tokens = std::min(placed.held_tokens, tokens - 1),
                                      .tokens = tokens};
  enter(id, booking, worker, {placed.prompt.blocks, placed.prompt.block_tokens, tokens}, placed.adapter, now);
  ++worker.peer_placements;
}

PeerEvent Ledger::last_placed(BookingId id, const Request& request) const {
  const Booking& booking = bookings_.at(id);
  const BlockChain& chain = prompt_.chain();
  PeerEvent event = placed_event(id, booking);
  event.adapter = model_name(*registry_.workers().find(booking.worker), request.model).adapter;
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
  if (Worker* worker = registry_.workers().find(booking.worker)) booking.prefill_took = worker->backlog.remove(id, now);
}

void Ledger::release_guessed_prefills(Time now) {
  while (!guessed_starts_.empty() && guessed_starts_.begin()->first <= now) {
    const auto [when, id] = *guessed_starts_.begin();
    end_prefill(id, bookings_.at(id), when);
  }
}

const Ledger::Booking* Ledger::first_token(BookingId id, Time now) {
  release_guessed_prefills(now);
  Booking& booking = bookings_.at(id);
  if (std::exchange(booking.started, true)) return nullptr;
  end_prefill(id, booking, now);
  booking.claim.hold.evicted = std::vector<Stretch>();
  return &booking;
}

Ledger::Booking Ledger::finish(BookingId id, Outcome outcome, const Usage& usage, Time now) {
  auto entry = bookings_.extract(id);
  assert(!entry.empty());
  Booking& booking = entry.mapped();
  if (!booking.started) end_prefill(id, booking, now);
  const bool prefilled = booking.started || outcome == Outcome::ok;
  PrefixIndex::release(booking.claim, prefilled);
  if (Worker* worker = registry_.workers().find(booking.worker)) {
    --worker->booked;
    worker->context_tokens -= booking.tokens;
    // A worker that has been reset since is no longer the one that this request met.
    if (prefilled && !booking.is_peers && !booking.claim.cache.expired()) learn(booking, *worker, usage);
  }
  return std::move(booking);
}

void Ledger::learn(const Booking& booking, Worker& worker, const Usage& usage) {
  const double real_tokens = usage.prompt_tokens.value_or(0);
  if (real_tokens > 0 && booking.bytes >= kFewestBytesToLearnFrom) {
    registry_.token_sizes().observe(booking.model, static_cast<double>(booking.bytes), real_tokens);
  }
  // Stored KV shows as cached, and its loading as prefill.
  if (booking.loaded_kv) return;

  // In our own count of tokens, since that is what predictions are made in.
  double cached = booking.cached_tokens;
  if (real_tokens > 0 && usage.cached_tokens) {
    cached = std::min(*usage.cached_tokens / real_tokens, 1.0) * booking.tokens;
    learn_cache_size(booking, worker, cached);
  }
  if (!booking.started || !booking.prefill_took) return;
  const CostModel costs = worker.stated_costs();
  const auto context = static_cast<double>(booking.context_tokens);
  const bool had_its_own = worker.cost_correction.is_own();
  worker.cost_correction.observe(
      to_seconds(*booking.prefill_took),
      costs.prefill_s(cached, booking.tokens, context) + kNetworkS + kStepsWaited * costs.decode_step_s(0, context));
  // Otherwise the workers that have not been measured yet would look many times faster, or slower, than this one.
  if (!had_its_own && worker.cost_correction.is_own()) {
    for (Worker* other : registry_.workers().all()) other->cost_correction.assume(worker.cost_correction.factor());
  }
  if (++cost_samples_ >= kSamplesPerWorkerAndReview * registry_.workers().all().size()) retry_shunned_workers();
}

// A worker that looks slow gets no requests, and so no chance to show that it was only warming up.
void Ledger::retry_shunned_workers() {
  cost_samples_ = 0;
  std::vector<double> factors;
  std::vector<Worker*> shunned;
  for (Worker* worker : registry_.workers().all()) {
    worker->cost_correction.take_news() ? factors.push_back(worker->cost_correction.factor())
                                        : shunned.push_back(worker);
  }
  std::ranges::sort(factors);
  const double usual = factors.at(factors.size() / 2);
  for (Worker* worker : shunned) {
    if (worker->cost_correction.factor() > usual) worker->cost_correction.start_over(usual);
  }
}

void Ledger::learn_cache_size(const Booking& booking, Worker& worker, double cached_tokens) {
  // Less than this is block edges, the chat template, or an answer that the engine has cached too.
  const double error = cached_tokens - booking.cached_tokens;
  if (std::fabs(error) < std::max(0.2 * booking.tokens, 256.0) ||
      !(error > 0 ? booking.rest_was_evicted : booking.hit_was_confirmed))
    return;
  // A miss in a cache that is far from full says that it is far smaller, but one stray miss must not settle that.
  const double held = std::clamp(booking.used_cache_factor, booking.cache_factor / 2, booking.cache_factor);
  const double change = error > 0 ? worker.cache_correction.was_too_small(booking.cache_factor)
                                  : worker.cache_correction.was_too_large(held);
  if (change == 1) return;
  // Workers that were described alike are probably wrong alike, and evidence is scarce.
  const double shared = std::sqrt(std::clamp(change, 0.8, 1.25));
  for (Worker* other : registry_.workers().all()) {
    const bool lags = (other->cache_correction.factor() < worker.cache_correction.factor()) == (change > 1);
    if (other != &worker && lags && other->stated_cache_tokens() == worker.stated_cache_tokens())
      other->cache_correction.scale(shared);
  }
}

}  // namespace kvroute
