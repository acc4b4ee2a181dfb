#include "engine/routing/router.hpp"

#include <utility>

namespace kvroute {
namespace {

std::vector<PoolChange> load_pools(const Catalog& catalog, const RouterSettings& settings) {
  std::vector<PoolChange> pools;
  for (const PoolSpec& spec :
       settings.pools.empty() ? std::vector<PoolSpec>{{.strategy = settings.strategy}} : settings.pools)
    pools.push_back({spec, catalog.create(spec.strategy, host_services(settings))});
  return pools;
}

kvr_progress progress(BookingId id, const Ledger::Booking& booking, std::uint32_t outcome, Time now,
                      const Usage& usage = {}) {
  return {
      .struct_size = sizeof(kvr_progress),
      .outcome = outcome,
      .placement_id = id,
      .word = booking.word,
      .worker = {booking.worker.slot, booking.worker.generation, {booking.spec->id.data(), booking.spec->id.size()}},
      .elapsed_s = to_seconds(now - booking.placed_at),
      .prompt_tokens = usage.prompt_tokens.value_or(KVR_NONE),
      .cached_tokens = usage.cached_tokens.value_or(KVR_NONE),
      .output_tokens = usage.output_tokens.value_or(KVR_NONE)};
}

}  // namespace

Router::Router(const Catalog& catalog, const RouterSettings& settings)
    : Router(settings, load_pools(catalog, settings)) {}

Router::Router(RouterSettings settings, std::vector<PoolChange> pools) : settings_(std::move(settings)) {
  set_pools(std::move(pools));
}

void Router::set_pools(std::vector<PoolChange> changes) {
  pools_.set(std::move(changes), registry_);
  shortlist_.fleet_changed(is_large());
  changed_ = true;
}

void Router::swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy) {
  pools_.swap_strategy(pool, std::move(strategy), registry_);
  changed_ = true;
}

void Router::set_policies(const RouterSettings& settings) {
  if (settings.gate != settings_.gate) gate_ = Gate(settings.gate, settings_.log);
  settings_.gate = settings.gate;
  settings_.queue = settings.queue;
  settings_.shortlist_above = settings.shortlist_above;
  settings_.health = settings.health;
  settings_.tenants = settings.tenants;
  settings_.slow_decision = settings.slow_decision;
  changed_ = true;
}

template <class Node>
Node& Router::put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec) {
  const bool is_new = table.find(spec.id) == nullptr;
  Node& node = registry_.put(std::move(spec));
  for (const std::unique_ptr<Pool>& pool : pools_.all()) {
    if (is_new) pool->strategy()->node_joined(kind, node_view(node));
  }
  changed_ = true;
  return node;
}

template <class Node>
void Router::remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle, Time now) {
  Node* node = table.find(handle);
  if (node == nullptr) return;
  for (const std::unique_ptr<Pool>& pool : pools_.all()) pool->strategy()->node_left(kind, node_view(*node));
  registry_.remove(*node, now);
  shortlist_.fleet_changed(is_large());
  changed_ = true;
}

Worker& Router::put(WorkerSpec spec) {
  Worker& worker = put_node(registry_.workers(), KVR_NODE_WORKER, std::move(spec));
  worker.pool = pools_.position_of(*worker.spec);
  shortlist_.fleet_changed(is_large());
  return worker;
}
Kdn& Router::put(KdnSpec spec) { return put_node(registry_.kdns(), KVR_NODE_KDN, std::move(spec)); }
void Router::remove(WorkerHandle handle, Time now) { remove_node(registry_.workers(), KVR_NODE_WORKER, handle, now); }
void Router::remove(KdnHandle handle, Time now) { remove_node(registry_.kdns(), KVR_NODE_KDN, handle, now); }

Worker* Router::find(WorkerHandle handle) {
  mark_dirty(handle.slot);
  return registry_.workers().find(handle);
}

void Router::welcome(Worker& worker, Time now) {
  forget_prefixes(worker);
  worker.health.start(settings_.health, now);
  changed_ = true;
}

Pool* Router::load_shortlist(const Request& request, Duration waited, std::optional<std::uint32_t> awaited, Time now) {
  if (!is_large()) return nullptr;
  const Shortlist::Roster* roster = shortlist_.roster_for(request, now);
  if (roster == nullptr) return nullptr;
  // Only some workers may have room for it, and a shortlist could miss them.
  if (roster->lengths_differ && length_needed(request, *roster->shortest) > roster->shortest->models.max_length())
    return nullptr;
  candidates_fit_ = roster->fit;
  Pool& pool = pools_.choose(request, roster->present);
  const std::span members = roster->by_pool[pool.members];
  if (members.size() <= settings_.shortlist_above || !pool.strategy()->takes_shortlist()) return nullptr;
  context_.load(request, registry_, members.first(1), placements_, now, waited);
  shortlist_.pick(members, roster->fit, request, context_.prompt().chain(), awaited, now, candidates_);
  if (candidates_.empty()) return nullptr;
  outliers_.hold_back(candidates_, placements_, now);
  context_.set_workers(candidates_);
  return &pool;
}

double Router::length_needed(const Request& request, const Worker& worker) const {
  constexpr double kMargin = 1.15;
  const double size_per_token =
      request.prompt.in_tokens ? 1 : context_.bytes_per_token(registry_, worker, request) / kMargin;
  return static_cast<double>(request.prompt.size) / size_per_token + request.max_tokens;
}

// Where the request seems too long for all, the roomiest workers stay: the engine's count is the one that decides.
void Router::keep_those_that_fit(const Request& request) {
  std::uint32_t shortest = kNoLengthLimit, longest = 0;
  std::erase_if(candidates_, [&](const Worker* worker) {
    const std::uint32_t length = worker->models.max_length();
    if (length <= request.too_long_for || (request.needs_server && worker->spec->kind == WorkerKind::proxy))
      return true;
    shortest = std::min(shortest, length);
    longest = std::max(longest, length);
    return false;
  });
  if (shortest >= longest) return;
  const double needed = std::min<double>(length_needed(request, *candidates_.front()), longest);
  std::erase_if(candidates_, [needed](const Worker* worker) { return worker->models.max_length() < needed; });
}

std::variant<Pool*, Refusal> Router::load(const Request& request, Duration waited, std::optional<std::uint32_t> awaited,
                                          Time now) {
  if (Pool* pool = load_shortlist(request, waited, awaited, now)) return pool;
  const Lookup lookup = registry_.candidates(request.worker_query(), now, candidates_);
  if (lookup.result != Lookup::Result::found) return refusal(request, lookup.result, now);
  candidates_fit_ = lookup.fit;
  keep_those_that_fit(request);
  if (candidates_.empty()) return Refusal{Refusal::Reason::no_worker};
  Pool& pool = pools_.choose(request, candidates_);
  outliers_.hold_back(candidates_, placements_, now);
  context_.load(request, registry_, candidates_, placements_, now, waited);
  return &pool;
}

std::variant<Routed, Router::Deferred> Router::offer(Entry& entry, bool may_wait, Time now,
                                                     std::optional<std::uint32_t> awaited) {
  const Time started = settings_.stopwatch != nullptr ? settings_.stopwatch() : Time();
  std::variant<Pool*, Refusal> loaded = load(*entry.request, now - entry.since, awaited, now);
  if (auto* refused = std::get_if<Refusal>(&loaded)) return std::move(*refused);
  Pool& pool = *std::get<Pool*>(loaded);
  const kvr_decision decision = pool.decide(context_, now);

  std::variant<Routed, Deferred> result = Deferred{&pool, decision};
  if (decision.action == KVR_REJECT) {
    result = Refusal{Refusal::Reason::rejected};
  } else if (decision.action == KVR_PLACE || !may_wait) {
    // An overloaded fleet keeps requests waiting too, but then there is something to wait for.
    if (decision.action == KVR_DEFER && now > entry.since && entry.request->has_prefill &&
        candidates_[decision.worker]->backlog.streams().count == 0)
      pool.note_needless_wait(entry.since, now);
    result = book(entry, pool, decision, now);
  }
  const Duration took = settings_.stopwatch != nullptr ? settings_.stopwatch() - started : Duration();
  pool.stats->decision.add(to_seconds(took));
  if (took > settings_.slow_decision) pool.note_slow(took, now);
  if (decision.action != KVR_DEFER) pool.note_sound(now);
  return result;
}

std::variant<Explanation, Refusal> Router::explain(const Request& request, Time now) {
  ledger_.release_guessed_prefills(now);
  std::variant<Pool*, Refusal> loaded = load(request, {}, {}, now);
  if (auto* refused = std::get_if<Refusal>(&loaded)) return std::move(*refused);
  const Pool& pool = *std::get<Pool*>(loaded);
  Explanation explanation = explain_offers(context_);
  kvr_decision decision = pool.rehearse(context_, now);
  if (decision.action != KVR_REJECT) explanation.choice = complete(request, pool, decision, now);
  explanation.would_wait = decision.action == KVR_DEFER;
  return explanation;
}

bool Router::gate_holds(const Placement& placement) const {
  const Worker* worker = registry_.workers().find(placement.handle);
  const Kdn* kdn = registry_.kdns().find(placement.knowledge.handle);
  return worker != nullptr && worker->identity().key() == placement.knowledge.worker_identity && kdn != nullptr &&
         kdn->identity().key() == placement.knowledge.kdn_identity;
}

Refusal Router::refusal(const Request& request, Lookup::Result result, Time now) const {
  // A pool that is still empty, as before its discovery has found anything, may be about to bring the model.
  const auto may_bring_it = [&](const std::unique_ptr<Pool>& pool) {
    const std::vector<std::string>& models = pool->spec.models;
    const auto is_member = [&](const Worker* worker) { return worker->pool == pool->members; };
    return pool->spec.workers_of.empty() && (models.empty() || std::ranges::count(models, request.model) != 0) &&
           std::ranges::none_of(registry_.workers().all(), is_member);
  };
  Refusal refusal{Refusal::Reason::no_worker};
  if (result == Lookup::Result::ambiguous) {
    refusal.reason = Refusal::Reason::model_required;
  } else if (result == Lookup::Result::unknown_model && std::ranges::none_of(pools_.all(), may_bring_it)) {
    refusal.reason = Refusal::Reason::unknown_model;
  } else if (request.any_model || registry_.resolve(request.model_request()).fit >= ModelFit::respelled) {
    return refusal;
  }
  for (const Model* model : registry_.models(now)) refusal.models.push_back(model->id);
  return refusal;
}

Placement Router::complete(const Request& request, const Pool& pool, kvr_decision& decision, Time now) {
  const Worker& worker = *context_.workers()[decision.worker];
  if (decision.kdn == KVR_NONE) decision.kdn = context_.best_kdn(decision.worker);
  Placement placement{.handle = worker.handle,
                      .worker = worker.spec,
                      .knowledge = context_.knowledge().plan(decision.kdn),
                      .pool = pool.spec.name,
                      .guessed_adapter = candidates_fit_ == ModelFit::on_demand,
                      .max_length = worker.models.max_length()};
  if (decision.kdn == KVR_NONE) return placement;

  KnowledgePlan& plan = placement.knowledge;
  plan.verdict = context_.pair(decision.kdn, decision.worker, &plan).ruling->verdict;
  placement.kv_declined = !request.wants_kv || ((decision.flags & KVR_AS_TEXT) != 0 && plan.reuses());
  placement.load_kv = !placement.kv_declined && plan.reuses() && worker.loads_kv(now) && plan.safe_by_id;
  return placement;
}

void Router::count_verdict(const KnowledgePlan& plan, const kvr_decision& decision) {
  if (!plan.denied) {
    if (plan.reuses())
      ++(plan.verdict == Compatibility::compatible ? gate_counts_.compatible : gate_counts_.allowed_unknown);
    return;
  }
  ++gate_counts_.denied;
  const std::vector<std::string_view>& fields = context_.pair(decision.kdn, decision.worker).ruling->fields;
  for (const std::string_view field : fields) ++gate_counts_.denied_by_field[field];
  if (fields.empty()) ++gate_counts_.denied_by_field["other"];
}

Placement Router::book(Entry& entry, Pool& pool, kvr_decision decision, Time now) {
  const Request& request = *entry.request;
  Placement placement = complete(request, pool, decision, now);
  if (request.wants_kv) count_verdict(placement.knowledge, decision);
  ++placements_;
  placement.booking = ++last_booking_;
  const kvr_placement placed{.struct_size = sizeof placed,
                             .worker = decision.worker,
                             .kdn = decision.kdn,
                             .id = placement.booking,
                             .word = decision.word};
  // An instance in quarantine is left alone, since it may be slow in every call.
  const bool is_told = !pool.quarantined(now);
  if (is_told) pool.strategy()->placed(context_.candidates(), &context_, placed, now);

  Ledger::Booking& booking = ledger_.book(request, placement, context_.bytes_per_token(), now);
  if (sharing_) events_.push_back(ledger_.last_placed(placement.booking, request));
  if (is_told) booking.strategy = pool.strategy();
  booking.word = decision.word;
  booking.stats = pool.stats;
  booking.permit = std::move(entry.permit);
  booking.permit.set_queued(false);
  booking.arrived_at = entry.since - request.delay;
  if (request.has_prefill) outliers_.asked(*candidates_[decision.worker], now);

  PoolStats& stats = *pool.stats;
  ++stats.placed;
  stats.prompt_tokens += booking.predicted.tokens;
  stats.predicted_cached_tokens += booking.predicted.cached_tokens;
  stats.queue_wait.add(to_seconds(now - entry.since));
  recent_[placements_ % recent_.size()] = {.id = placement.booking,
                                           .at = now,
                                           .pool = pool.spec.name,
                                           .worker = placement.worker,
                                           .kdn = request.knowledge.empty() ? nullptr : placement.knowledge.kdn,
                                           .load_kv = placement.load_kv,
                                           .tokens = booking.predicted.tokens,
                                           .cached_tokens = booking.predicted.cached_tokens,
                                           .attempt = static_cast<std::uint32_t>(request.failed_workers.size()),
                                           .waited = now - entry.since};
  return placement;
}

std::vector<Decided> Router::recent_decisions() const {
  std::vector<Decided> recent;
  std::ranges::copy_if(recent_, std::back_inserter(recent), [](const Decided& each) { return each.id != 0; });
  std::ranges::sort(recent, std::greater(), &Decided::id);
  return recent;
}

void Router::first_token(BookingId id, Time now) {
  const Ledger::Booking* booking = ledger_.first_token(id, now);
  if (booking == nullptr) return;
  got_room(booking->worker.slot);
  if (sharing_) events_.push_back({PeerEvent::Kind::first_token, id, now});
  if (Worker* worker = registry_.workers().find(booking->worker); worker != nullptr && booking->has_prefill)
    outliers_.answered(*worker, now - booking->placed_at, now);
  booking->stats->first_token.add(to_seconds(now - booking->arrived_at));
  if (booking->strategy) booking->strategy->first_token(progress(id, *booking, KVR_OUTCOME_RUNNING, now), now);
}

void Router::finish(BookingId id, Outcome outcome, Time now, Usage usage, bool blamed) {
  Ledger::Booking booking = ledger_.finish(id, outcome, usage, now);
  mark_dirty(booking.worker.slot);
  if (sharing_) {
    using enum PeerEvent::Kind;
    events_.push_back(
        {booking.started || outcome == Outcome::ok ? prefilled_and_ended : ended_before_prefill, id, now});
  }
  // A dead engine's API server still counts tokens, and a sound one replays a response that has failed.
  if (Worker* worker = registry_.workers().find(booking.worker); worker != nullptr && booking.has_prefill) {
    if (!booking.started && (blamed || outcome == Outcome::cancelled)) {
      outliers_.went_unanswered(*worker, now);
    } else if (!booking.started) {
      outliers_.answered(*worker, now - booking.placed_at, now);
    }
    if (outcome == Outcome::ok) worker->health.succeeded();
    if (blamed) outliers_.blame(*worker, now);
  }

  PoolStats& stats = *booking.stats;
  ++stats.outcomes.at(static_cast<std::size_t>(outcome) - 1);
  if (outcome == Outcome::ok) stats.duration.add(to_seconds(now - booking.arrived_at));
  if (booking.has_prefill && usage.prompt_tokens && usage.cached_tokens) {
    stats.reported_prompt_tokens += *usage.prompt_tokens;
    stats.reported_cached_tokens += std::min(*usage.cached_tokens, *usage.prompt_tokens);
  }
  if (!booking.strategy) return;
  booking.strategy->done(progress(id, booking, static_cast<std::uint32_t>(outcome), now, usage), now);
  pools_.release(std::move(booking.strategy));
}

void Router::blame(WorkerHandle handle, Time now) {
  if (Worker* worker = find(handle)) outliers_.blame(*worker, now);
}

KnowledgePlan Router::other_kdn(const Request& request, KdnHandle failed, Time now) {
  std::vector<Kdn*> others = registry_.kdns().all();
  std::erase_if(others, [&](const Kdn* kdn) { return kdn->handle == failed || !kdn->reachable; });
  KnowledgeView view;
  view.load(request.knowledge, others, now);
  const std::span missing(view.coverage().missing, view.kdns().size());
  const auto best = std::ranges::min_element(missing);
  if (best == missing.end() || *best == request.knowledge.size()) return {};
  return view.plan(static_cast<std::uint32_t>(best - missing.begin()));
}

}  // namespace kvroute
