#include "engine/routing/router.hpp"

#include <cassert>
#include <utility>

namespace kvroute {
namespace {

constexpr std::uint32_t kFaultsBeforeQuarantine = 10;
constexpr std::chrono::seconds kQuarantine(30);
constexpr double kLongestGuessS = 3600;

}  // namespace

Router::Router(const Catalog& catalog, RouterSettings settings)
    : settings_(std::move(settings)),
      strategy_(catalog.create(settings_.strategy, {Context::queries(), settings_.seed, settings_.log})) {}

template <class Node>
Node& Router::put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec) {
  const bool is_new = table.find(spec.id) == nullptr;
  Node& node = registry_.put(std::move(spec));
  if (is_new) strategy_->node_joined(kind, node_view(node));
  return node;
}

template <class Node>
void Router::remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle) {
  Node* node = table.find(handle);
  if (node == nullptr) return;
  strategy_->node_left(kind, node_view(*node));
  registry_.remove(*node);
}

Worker& Router::put(WorkerSpec spec) { return put_node(registry_.workers(), KVR_NODE_WORKER, std::move(spec)); }
Kdn& Router::put(KdnSpec spec) { return put_node(registry_.kdns(), KVR_NODE_KDN, std::move(spec)); }
void Router::remove(WorkerHandle handle) { remove_node(registry_.workers(), KVR_NODE_WORKER, handle); }
void Router::remove(KdnHandle handle) { remove_node(registry_.kdns(), KVR_NODE_KDN, handle); }

Routed Router::route(const Request& request, Time now) {
  release_guessed_prefills(now);
  const ModelMatch match = context_.load(request, registry_, placements_, now);
  if (match != ModelMatch::found) return refusal(match, now);
  const kvr_decision decision = decide(now);
  if (decision.action == KVR_REJECT) return Refusal{Refusal::Reason::rejected};
  return book(request, decision, now);
}

std::variant<Explanation, Refusal> Router::explain(const Request& request, Time now) {
  release_guessed_prefills(now);
  const ModelMatch match = context_.load(request, registry_, placements_, now);
  if (match != ModelMatch::found) return refusal(match, now);
  Explanation explanation = explain_offers(context_);
  kvr_decision decision = fallback();
  if (!quarantined(now)) decision = strategy_->rehearse(context_.candidates(), &context_, now).value_or(decision);
  if (decision.action == KVR_PLACE) explanation.choice = settle(request, decision, now);
  return explanation;
}

bool Router::gate_holds(const Placement& placement) const {
  const Worker* worker = registry_.workers().find(placement.handle);
  const Kdn* kdn = registry_.kdns().find(placement.knowledge.handle);
  return worker != nullptr && worker->identity().key() == placement.knowledge.worker_identity && kdn != nullptr &&
         kdn->identity().key() == placement.knowledge.kdn_identity;
}

Refusal Router::refusal(ModelMatch match, Time now) const {
  if (match == ModelMatch::no_worker) return {Refusal::Reason::no_worker};
  Refusal refusal{match == ModelMatch::unknown ? Refusal::Reason::unknown_model : Refusal::Reason::model_required};
  for (const Model* model : registry_.models(now)) refusal.models.push_back(model->id);
  return refusal;
}

kvr_decision Router::decide(Time now) {
  if (!quarantined(now)) {
    if (const auto decision = strategy_->select(context_.candidates(), &context_, now)) {
      faults_in_a_row_ = 0;
      return *decision;
    }
    ++faults_;
    if (++faults_in_a_row_ >= kFaultsBeforeQuarantine) quarantined_until_ = now + kQuarantine;
    // The count doubles between lines, so that a plugin that fails often cannot flood the log.
    if (settings_.log && (quarantined(now) || (faults_ & (faults_ - 1)) == 0)) {
      settings_.log(log::Level::warn,
                    fmt::format("strategy {} failed or gave an invalid answer (fault {}); using the least in flight {}",
                                strategy_->choice().name, faults_, quarantined(now) ? "for 30 s" : "for this request"));
    }
  }
  return fallback();
}

Placement Router::settle(const Request& request, kvr_decision& decision, Time now) {
  const Worker& worker = *context_.workers()[decision.worker];
  if (decision.kdn == KVR_NONE) decision.kdn = context_.best_kdn(decision.worker);
  Placement placement{
      .handle = worker.handle, .worker = worker.spec, .knowledge = context_.knowledge().plan(decision.kdn)};
  if (decision.kdn == KVR_NONE) return placement;

  KnowledgePlan& plan = placement.knowledge;
  plan.verdict = context_.pair(decision.kdn, decision.worker, &plan).ruling->verdict;

  placement.load_kv = request.wants_kv && plan.reuses() && worker.loads_kv(now) && plan.safe_by_id;
  return placement;
}

Placement Router::book(const Request& request, kvr_decision decision, Time now) {
  Worker& worker = *context_.workers()[decision.worker];
  Placement placement = settle(request, decision, now);
  if (const KnowledgePlan& plan = placement.knowledge; request.wants_kv && (plan.denied || plan.reuses())) {
    ++(plan.denied
           ? gate_counts_.denied
           : (plan.verdict == Compatibility::compatible ? gate_counts_.compatible : gate_counts_.allowed_unknown));
  }
  const kvr_placement placed{.struct_size = sizeof placed,
                             .worker = decision.worker,
                             .kdn = decision.kdn,
                             .id = ++placements_,
                             .word = decision.word};
  strategy_->placed(context_.candidates(), &context_, placed, now);

  placement.booking = placed.id;
  Booking& booking =
      bookings_.emplace(placed.id, Booking{worker.handle, worker.spec, decision.word, now}).first->second;
  ++worker.booked;
  book_prefill(request, placement, worker, booking, now);
  return placement;
}

void Router::book_prefill(const Request& request, const Placement& placement, Worker& worker, Booking& booking,
                          Time now) {
  const KnowledgePlan& plan = placement.knowledge;
  booked_prompt_.load(request.prompt, plan, kDefaultBytesPerToken);
  const BlockChain& prompt = booked_prompt_.chain();
  PrefixIndex& prefixes = registry_.prefixes();
  std::uint64_t loaded = 0;
  for (std::size_t i = 0; placement.load_kv && i < plan.items.size(); ++i)
    loaded += plan.reusable[i] ? plan.items[i].length : 0;
  const std::uint32_t held =
      std::max(prefixes.cached_tokens(prompt, worker), std::min(booked_prompt_.tokens_of(loaded), prompt.tokens - 1));
  const double seconds =
      worker.costs().prefill_s(held, prompt.tokens, static_cast<double>(prefixes.use(worker).active_tokens));
  worker.backlog.add({placement.booking, prompt.tokens - held, seconds}, now);
  booking.claim = prefixes.admit(prompt, worker);
  if (request.streamed) return;
  booking.guessed_start = now + from_seconds(std::min(worker.backlog.remaining_s(now), kLongestGuessS));
  guessed_starts_.emplace(booking.guessed_start, placement.booking);
}

void Router::end_prefill(BookingId id, Booking& booking, Time now) {
  guessed_starts_.erase({booking.guessed_start, id});
  if (Worker* worker = find(booking.worker)) worker->backlog.remove(id, now);
}

void Router::release_guessed_prefills(Time now) {
  while (!guessed_starts_.empty() && guessed_starts_.begin()->first <= now) {
    const auto [when, id] = *guessed_starts_.begin();
    end_prefill(id, bookings_.at(id), when);
  }
}

kvr_progress Router::progress(BookingId id, const Booking& booking, std::uint32_t outcome, Time now) {
  return {
      .struct_size = sizeof(kvr_progress),
      .outcome = outcome,
      .placement_id = id,
      .word = booking.word,
      .worker = {booking.worker.slot, booking.worker.generation, {booking.spec->id.data(), booking.spec->id.size()}},
      .elapsed_s = to_seconds(now - booking.placed_at)};
}

void Router::first_token(BookingId id, Time now) {
  Booking& booking = bookings_.at(id);
  if (std::exchange(booking.started, true)) return;
  end_prefill(id, booking, now);
  booking.claim.hold.evicted = {};
  strategy_->first_token(progress(id, booking, KVR_OUTCOME_RUNNING, now), now);
}

void Router::finish(BookingId id, Outcome outcome, Time now) {
  auto entry = bookings_.extract(id);
  assert(!entry.empty());
  Booking& booking = entry.mapped();
  if (!booking.started) end_prefill(id, booking, now);
  PrefixIndex::release(booking.claim, booking.started || outcome == Outcome::ok);
  if (Worker* worker = find(booking.worker)) --worker->booked;
  strategy_->done(progress(id, booking, static_cast<std::uint32_t>(outcome), now), now);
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
