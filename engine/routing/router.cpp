#include "engine/routing/router.hpp"

#include <utility>

namespace kvroute {
namespace {

constexpr std::uint32_t kFaultsBeforeQuarantine = 10;
constexpr std::chrono::seconds kQuarantine(30);

kvr_progress progress(BookingId id, const Ledger::Booking& booking, std::uint32_t outcome, Time now) {
  return {
      .struct_size = sizeof(kvr_progress),
      .outcome = outcome,
      .placement_id = id,
      .word = booking.word,
      .worker = {booking.worker.slot, booking.worker.generation, {booking.spec->id.data(), booking.spec->id.size()}},
      .elapsed_s = to_seconds(now - booking.placed_at)};
}

}  // namespace

Router::Router(const Catalog& catalog, RouterSettings settings)
    : settings_(std::move(settings)),
      strategy_(catalog.create(settings_.strategy, {Context::queries(), settings_.seed, settings_.log})) {}

template <class Node>
Node& Router::put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec) {
  const bool is_new = table.find(spec.id) == nullptr;
  Node& node = registry_.put(std::move(spec));
  if (is_new) strategy_->node_joined(kind, node_view(node));
  changed_ = true;
  return node;
}

template <class Node>
void Router::remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle) {
  Node* node = table.find(handle);
  if (node == nullptr) return;
  strategy_->node_left(kind, node_view(*node));
  registry_.remove(*node);
  changed_ = true;
}

Worker& Router::put(WorkerSpec spec) { return put_node(registry_.workers(), KVR_NODE_WORKER, std::move(spec)); }
Kdn& Router::put(KdnSpec spec) { return put_node(registry_.kdns(), KVR_NODE_KDN, std::move(spec)); }
void Router::remove(WorkerHandle handle) { remove_node(registry_.workers(), KVR_NODE_WORKER, handle); }
void Router::remove(KdnHandle handle) { remove_node(registry_.kdns(), KVR_NODE_KDN, handle); }

Worker* Router::find(WorkerHandle handle) {
  changed_ = true;
  return registry_.workers().find(handle);
}

Routed Router::route(const Request& request, Time now, OnRouted on_routed) {
  ledger_.release_guessed_prefills(now);
  std::variant<Routed, Deferred> result =
      offer(request, {}, on_routed && queue_.size() < settings_.queue.max_length, now);
  if (auto* routed = std::get_if<Routed>(&result)) return std::move(*routed);
  return hold(request, std::move(on_routed), std::get<Deferred>(result).decision, now);
}

std::variant<Routed, Router::Deferred> Router::offer(const Request& request, Duration waited, bool may_wait, Time now) {
  const ModelMatch match = context_.load(request, registry_, placements_, now, waited);
  if (match != ModelMatch::found) return refusal(match, now);
  const kvr_decision decision = decide(now);
  if (decision.action == KVR_REJECT) return Refusal{Refusal::Reason::rejected};
  if (decision.action == KVR_DEFER && may_wait) return Deferred{decision};
  return book(request, decision, now);
}

std::variant<Explanation, Refusal> Router::explain(const Request& request, Time now) {
  ledger_.release_guessed_prefills(now);
  const ModelMatch match = context_.load(request, registry_, placements_, now);
  if (match != ModelMatch::found) return refusal(match, now);
  Explanation explanation = explain_offers(context_);
  kvr_decision decision = fallback();
  if (!quarantined(now)) decision = strategy_->rehearse(context_.candidates(), &context_, now).value_or(decision);
  if (decision.action != KVR_REJECT) explanation.choice = complete(request, decision, now);
  explanation.would_wait = decision.action == KVR_DEFER;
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
  if (quarantined(now)) return fallback();
  if (const auto decision = strategy_->select(context_.candidates(), &context_, now)) {
    faults_in_a_row_ = 0;
    return *decision;
  }
  ++faults_;
  if (++faults_in_a_row_ >= kFaultsBeforeQuarantine) quarantined_until_ = now + kQuarantine;
  // The count doubles between lines, so that a plugin that fails often cannot flood the log.
  if (settings_.log && (quarantined(now) || std::has_single_bit(faults_))) {
    settings_.log(log::Level::warn,
                  fmt::format("strategy {} failed or gave an invalid answer (fault {}); using the least in flight {}",
                              strategy_->choice().name, faults_, quarantined(now) ? "for 30 s" : "for this request"));
  }
  return fallback();
}

Placement Router::complete(const Request& request, kvr_decision& decision, Time now) {
  const Worker& worker = *context_.workers()[decision.worker];
  if (decision.kdn == KVR_NONE) decision.kdn = context_.best_kdn(decision.worker);
  Placement placement{
      .handle = worker.handle, .worker = worker.spec, .knowledge = context_.knowledge().plan(decision.kdn)};
  if (decision.kdn == KVR_NONE) return placement;

  KnowledgePlan& plan = placement.knowledge;
  plan.verdict = context_.pair(decision.kdn, decision.worker, &plan).ruling->verdict;
  placement.kv_declined = !request.wants_kv || ((decision.flags & KVR_AS_TEXT) != 0 && plan.reuses());
  placement.load_kv = !placement.kv_declined && plan.reuses() && worker.loads_kv(now) && plan.safe_by_id;
  return placement;
}

Placement Router::book(const Request& request, kvr_decision decision, Time now) {
  Placement placement = complete(request, decision, now);
  if (const KnowledgePlan& plan = placement.knowledge; request.wants_kv && plan.denied) {
    ++gate_counts_.denied;
  } else if (request.wants_kv && plan.reuses()) {
    ++(plan.verdict == Compatibility::compatible ? gate_counts_.compatible : gate_counts_.allowed_unknown);
  }
  placement.booking = ++placements_;
  const kvr_placement placed{.struct_size = sizeof placed,
                             .worker = decision.worker,
                             .kdn = decision.kdn,
                             .id = placement.booking,
                             .word = decision.word};
  strategy_->placed(context_.candidates(), &context_, placed, now);
  ledger_.book(request, placement, context_.bytes_per_token(), decision.word, now);
  return placement;
}

void Router::first_token(BookingId id, Time now) {
  changed_ = true;
  if (const Ledger::Booking* booking = ledger_.first_token(id, now))
    strategy_->first_token(progress(id, *booking, KVR_OUTCOME_RUNNING, now), now);
}

void Router::finish(BookingId id, Outcome outcome, Time now, const Usage& usage) {
  changed_ = true;
  const Ledger::Booking booking = ledger_.finish(id, outcome, usage, now);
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
