#include "engine/routing/selector.hpp"

namespace kvroute {

Pool* Selector::load_shortlist(const Request& request, Duration waited, std::optional<std::uint32_t> awaited,
                               Time now) {
  if (!is_large() || request.continues || stand_in_ != nullptr) return nullptr;
  const Shortlist::Roster* roster = shortlist_.roster_for(request, now);
  if (roster == nullptr) return nullptr;
  // Only some workers may have room for it, and a shortlist could miss them.
  if (roster->lengths_differ && length_needed(request, *roster->shortest) > roster->shortest->models.max_length())
    return nullptr;
  candidates_fit_ = roster->fit;
  Pool& pool = state_.pools.choose(request, roster->present);
  const std::span members = roster->by_pool[pool.members];
  if (members.size() <= state_.settings.shortlist_above || !pool.strategy()->picker().has_flag(KVR_FLAG_SHORTLIST))
    return nullptr;
  context_.load(request, state_.registry, members.first(1), placements_, now, waited);
  shortlist_.pick(members, roster->fit, request, context_.prompt().chain(), awaited, now, candidates_);
  keep_those_that_list_it(request);
  if (candidates_.empty()) return nullptr;
  state_.outliers.hold_back(candidates_, placements_, now);
  context_.set_workers(candidates_);
  is_whole_pool_ = false;
  return &pool;
}

double Selector::length_needed(const Request& request, const Worker& worker) const {
  constexpr double kMargin = 1.15;
  const double size_per_token =
      request.prompt.in_tokens ? 1 : context_.bytes_per_token(state_.registry, worker, request) / kMargin;
  return static_cast<double>(request.prompt.size) / size_per_token + request.max_tokens;
}

// Where the request seems too long for all, the roomiest workers stay: the engine's count is the one that decides.
void Selector::keep_those_that_fit(const Request& request) {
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
  // Agents ask for far more than they use, and a limit that does not fit is lowered. If it fits nowhere, it says
  // nothing.
  constexpr double kLongReply = 8192;
  double needed = length_needed(request, *candidates_.front());
  const double reply = needed <= longest ? kLongReply : std::min(kLongReply, shortest / 4.0);
  needed = std::min<double>(needed - std::max(request.max_tokens - reply, 0.0), longest);
  std::erase_if(candidates_, [needed](const Worker* worker) { return worker->models.max_length() < needed; });
}

void Selector::keep_those_that_list_it(const Request& request) {
  if (!request.needs_listed_model || request.any_model) return;
  // A Proxy goes by the name that it is sent.
  std::erase_if(candidates_,
                [](const Worker* worker) { return worker->models.empty() && worker->spec->kind != WorkerKind::proxy; });
}

void Selector::drop_stranded_decoders() {
  if (state_.registry.kv_movers().empty()) return;
  if (std::ranges::none_of(candidates_, [](const Worker* worker) { return worker->spec->needs_prefill_leg(); })) return;
  std::vector<std::uint8_t> keep(candidates_.size());
  for (std::uint32_t i = 0; i < keep.size(); ++i)
    keep[i] = !candidates_[i]->spec->needs_prefill_leg() || context_.sources().has_prefill_for(i) ? 1 : 0;
  if (std::ranges::count(keep, 1) != 0) context_.narrow(candidates_, keep);
}

std::optional<Refusal> Selector::run_stages(Pool& pool, Duration waited, std::vector<StageShare>* shares) {
  if (pool.stages.empty()) return std::nullopt;
  return stages_.run(pool, context_, candidates_, waited, shares);
}

Pool* Selector::load_last_resorts(const Request& request, Duration waited, Time now, std::vector<StageShare>* shares) {
  const auto is_passed_over = [now](const Worker* worker) { return worker->is_up(now) && !worker->usable(now); };
  if (std::ranges::none_of(state_.registry.workers().all(), is_passed_over)) return nullptr;
  const std::variant<Pool*, Refusal> loaded = load_whole(request, waited, Offer::last_resorts_too, now);
  if (std::holds_alternative<Refusal>(loaded) || run_stages(*std::get<Pool*>(loaded), waited, shares)) return nullptr;
  context_.narrow(candidates_, Registry::best_among(candidates_, request.worker_query(), now));
  // A filter that goes by the load has only been swayed by the workers that are out.
  return is_passed_over(candidates_.front()) ? std::get<Pool*>(loaded) : nullptr;
}

std::variant<Pool*, Refusal> Selector::load(const Request& request, Duration waited,
                                            std::optional<std::uint32_t> awaited, Time now,
                                            std::vector<StageShare>* shares) {
  hash_before_narrowing_.reset();
  Pool* shortlisted = load_shortlist(request, waited, awaited, now);
  std::variant<Pool*, Refusal> loaded =
      shortlisted != nullptr ? shortlisted : load_whole(request, waited, Offer::usual, now);
  if (std::holds_alternative<Refusal>(loaded)) return loaded;
  std::optional<Refusal> refusal = run_stages(*std::get<Pool*>(loaded), waited, shares);
  if (refusal && !is_whole_pool_) {
    loaded = load_whole(request, waited, Offer::all_sound, now);
    if (std::holds_alternative<Refusal>(loaded)) return loaded;
    refusal = run_stages(*std::get<Pool*>(loaded), waited, shares);
  }
  if (refusal) loaded = load_last_resorts(request, waited, now, shares);
  if (std::get<Pool*>(loaded) == nullptr) return *std::move(refusal);
  drop_stranded_decoders();
  return loaded;
}

std::variant<Pool*, Refusal> Selector::load_whole(const Request& request, Duration waited, Offer offer, Time now) {
  WorkerQuery query = request.worker_query();
  query.keeps_last_resorts = offer == Offer::last_resorts_too;
  const Lookup lookup = state_.registry.candidates(query, now, candidates_);
  if (lookup.result != Lookup::Result::found) return refusal(request, lookup.result, now);
  candidates_fit_ = lookup.fit;
  if (request.continues)
    std::erase_if(candidates_, [&](const Worker* worker) { return !state_.gate.may_continue(request, *worker); });
  keep_those_that_list_it(request);
  keep_those_that_fit(request);
  if (candidates_.empty()) return Refusal{Refusal::Reason::no_worker};
  Pool& pool = state_.pools.choose(request, candidates_);
  const std::size_t members = candidates_.size();
  if (offer == Offer::usual) state_.outliers.hold_back(candidates_, placements_, now);
  is_whole_pool_ = candidates_.size() == members;
  context_.load(request, state_.registry, candidates_, placements_, now, waited);
  return stand_in_ != nullptr ? stand_in_ : &pool;
}

std::optional<Refusal> Selector::load_like(const Selector& serving, Pool& shadow) {
  const Context& real = serving.context_;
  placements_ = serving.placements_;
  context_.copy_tentative(real);
  stand_in_ = &shadow;
  std::variant<Pool*, Refusal> loaded = load(real.request(), real.waited(), {}, real.now());
  stand_in_ = nullptr;
  if (auto* refusal = std::get_if<Refusal>(&loaded)) return std::move(*refusal);
  context_.set_standing(real.standing());
  return std::nullopt;
}

void Selector::narrow(std::span<const std::uint8_t> keep, const Pool& pool) {
  hash_before_narrowing_ = candidates_hash(pool);
  context_.narrow(candidates_, keep);
}

std::uint64_t Selector::candidates_hash(const Pool& pool) const {
  if (hash_before_narrowing_) return *hash_before_narrowing_;
  std::uint64_t hash = hash64(context_.model().canonical, pool.number);
  if (!is_whole_pool_) return pool.stages.empty() ? hash : hash64(context_.request().tenant, hash);
  for (const Worker* worker : candidates_) hash = mix(hash, worker->handle.slot);
  return hash;
}

// A worker that is down may have it, unless it has said otherwise.
bool Selector::is_api_lacking(const Request& request, Time now) const {
  bool is_lacking = false;
  for (const Worker* worker : state_.registry.workers().all()) {
    if (!may_serve(*worker, request.model_request(), ModelFit::base_only) ||
        !worker->spec->has_labels(request.required_labels))
      continue;
    if (!worker->lacks(request.worker_query().api, now)) return false;
    is_lacking = true;
  }
  return is_lacking;
}

Refusal Selector::refusal(const Request& request, Lookup::Result result, Time now) const {
  // A pool that is still empty, as before its discovery has found anything, may be about to bring the model.
  const auto may_bring_it = [&](const std::unique_ptr<Pool>& pool) {
    const std::vector<std::string>& models = pool->spec.models;
    const auto is_member = [&](const Worker* worker) { return worker->pool == pool->members; };
    return pool->spec.workers_of.empty() && (models.empty() || std::ranges::count(models, request.model) != 0) &&
           std::ranges::none_of(state_.registry.workers().all(), is_member);
  };
  if (request.has_met_lack && is_api_lacking(request, now))
    return {.reason = Refusal::Reason::api_not_served, .api = request.api};
  Refusal refusal{Refusal::Reason::no_worker};
  if (result == Lookup::Result::no_worker) refusal.labels = request.required_labels;
  if (result == Lookup::Result::ambiguous) {
    refusal.reason = Refusal::Reason::model_required;
  } else if (result == Lookup::Result::unknown_model && std::ranges::none_of(state_.pools.all(), may_bring_it)) {
    refusal.reason = Refusal::Reason::unknown_model;
  } else if (request.any_model || state_.registry.resolve(request.model_request()).fit >= ModelFit::respelled) {
    return refusal;
  }
  refusal.models = state_.registry.model_names(now);
  return refusal;
}

Leg Selector::make_leg(const Worker& worker, const Pool& pool) const {
  return {.kind = worker.spec->kind == WorkerKind::proxy ? LegKind::proxied : LegKind::whole,
          .handle = worker.handle,
          .worker = worker.spec,
          .engine = worker.models.engine(),
          .version_route = worker.epoch.page.route,
          .has_labelled_weights = !worker.epoch.page.version.empty() && worker.epoch.page.version != kUnlabelled,
          .stamps_from_body = worker.stamps_from_body,
          .aborts = worker.epoch.aborts,
          .pool = pool.spec.name,
          .was_failing = worker.health.has_errors(),
          .guessed_adapter = candidates_fit_ == ModelFit::on_demand,
          .max_length = worker.models.max_length()};
}

void Selector::add_knowledge(Leg& leg, const Request& request, kvr_decision& decision, Time now) {
  if (decision.kdn == KVR_NONE) decision.kdn = context_.best_kdn(decision.worker);
  leg.knowledge = context_.knowledge().plan(decision.kdn);
  if (decision.kdn == KVR_NONE) return;
  leg.knowledge.grant = state_.gate.grant(context_.question(decision.kdn, decision.worker));
  const bool may_reuse = leg.knowledge.may_reuse_any();
  leg.kv_declined = !request.wants_kv || ((decision.flags & KVR_AS_TEXT) != 0 && may_reuse);
  leg.load_kv = !leg.kv_declined && may_reuse && candidates_[decision.worker]->loads_kv(now) &&
                (leg.kind != LegKind::proxied || leg.knowledge.grant->allows_ids());
}

Plan Selector::make_plan(const Request& request, const Pool& pool, kvr_decision& decision, Time now) {
  Leg leg = make_leg(*candidates_[decision.worker], pool);
  if (const ModelMatch name = candidates_[decision.worker]->models.match(request.model_request());
      name.fit >= ModelFit::respelled)
    leg.model = name.adapter.empty() ? name.base : name.adapter;
  add_knowledge(leg, request, decision, now);
  Sources& sources = context_.sources();
  const std::optional<Sources::Move> move =
      leg.load_kv && !leg.worker->needs_prefill_leg() ? std::nullopt : sources.settle(decision);
  if (move) leg.incoming = sources.grant(*move, decision.worker);
  decision.prefill_worker = decision.kv_source = KVR_NONE;

  Plan plan;
  if (leg.incoming && move->kind == TransferKind::pull) {
    decision.kv_source = move->source;
    leg.kind = LegKind::pulled;
  } else if (leg.incoming) {
    decision.prefill_worker = move->source;
    leg.kind = LegKind::decode;
    leg.load_kv = false;
    Leg& prefill = plan.legs.emplace_back(make_leg(sources.worker(move->source), pool));
    prefill.kind = LegKind::prefill;
    prefill.knowledge = leg.knowledge;
  }
  plan.legs.push_back(std::move(leg));
  return plan;
}

void Selector::keep_allowed(const Request& request, std::vector<Worker*>& workers, Time now) {
  if (std::ranges::all_of(state_.pools.all(), [](const auto& pool) { return pool->stages.empty(); })) return;
  std::vector<StageShare> rehearsal;
  if (std::holds_alternative<Refusal>(load(request, {}, {}, now, &rehearsal))) return workers.clear();
  std::ranges::sort(candidates_);
  std::erase_if(workers, [this](Worker* worker) { return !std::ranges::binary_search(candidates_, worker); });
}

std::variant<Explanation, Refusal> Selector::explain(const Request& request, Time now) {
  std::vector<StageShare> shares;
  std::variant<Pool*, Refusal> loaded = load(request, {}, {}, now, &shares);
  if (auto* refused = std::get_if<Refusal>(&loaded)) {
    if (refused->stage.empty()) return std::move(*refused);
    return Explanation{.prompt_tokens = context_.prompt().chain().tokens,
                       .stages = std::move(shares),
                       .would_wait = refused->reason == Refusal::Reason::filtered};
  }
  const Pool& pool = *std::get<Pool*>(loaded);
  Explanation explanation = explain_offers(context_);
  explanation.stages = std::move(shares);
  kvr_decision decision = pool.rehearse(context_);
  for (std::uint32_t i = 0; i < explanation.workers.size(); ++i) explanation.workers[i].score = context_.score(i);
  explanation.has_strategys_scores = context_.has_scores();
  if (decision.action != KVR_REJECT) explanation.choice = make_plan(request, pool, decision, now);
  explanation.would_wait = decision.action >= KVR_DEFER;
  return explanation;
}

}  // namespace kvroute
