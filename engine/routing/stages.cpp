#include "engine/routing/stages.hpp"

namespace kvroute {

std::optional<Refusal> Stages::run(Pool& pool, Context& context, std::vector<Worker*>& workers, Duration waited,
                                   std::vector<StageShare>* shares) {
  const Strategy& strategy = *pool.strategy();
  const std::string_view tenant = context.request().tenant;
  // A stage that requests cannot do without is asked even in quarantine, or a few requests that it fails on would shut
  // all out. Only a tenant that keeps the others waiting is refused unasked.
  for (std::size_t i = 0; i < pool.stages.size(); ++i) {
    const Faults& faults = strategy.stage(i).faults();
    conduct_.at(i) = {.is_skipped = strategy.needs_stage(i) ? faults.is_too_costly_for(tenant, context.now())
                                                            : faults.quarantined_for(tenant, context.now())};
  }
  if (shares != nullptr) shares->assign(pool.stages.size(), {});

  std::optional<Refusal> refusal = run_leg({pool, context, workers, KVR_LEG_REPLY, shares});
  other_workers_.clear();
  if (!refusal) context.sources().find_others(other_workers_);
  if (!other_workers_.empty()) {
    others_.load(context.request(), state_.registry, other_workers_, context.candidates().placements, context.now(),
                 waited);
    if (run_leg({pool, others_, other_workers_, KVR_LEG_SOURCE, shares})) others_.set_workers({});
    context.sources().allow_only(others_);
  }

  for (std::size_t i = 0; i < pool.stages.size(); ++i) {
    const Conduct& conduct = conduct_.at(i);
    if (shares != nullptr) {
      (*shares)[i].name = strategy.stage(i).name();
      (*shares)[i].is_skipped = conduct.is_skipped;
      continue;
    }
    StageRecord& record = pool.stages[i];
    record.runs += conduct.was_asked ? 1 : 0;
    record.effects += conduct.has_effect ? 1 : 0;
    if (conduct.was_asked && !conduct.has_faulted) strategy.stage(i).faults().note_sound(tenant, context.now());
  }
  return refusal;
}

std::vector<std::string> Stages::skipped(const Pool& pool) const {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < pool.stages.size(); ++i) {
    if (conduct_.at(i).is_skipped) names.push_back(pool.strategy()->stage(i).name());
  }
  return names;
}

std::optional<Refusal> Stages::run_leg(const Pass& pass) {
  const Strategy& strategy = *pass.pool.strategy();
  const std::vector<StageChoice>& choices = strategy.choice().with;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (std::optional<Refusal> refusal = strategy.stage(i).filters() ? filter(pass, i) : std::nullopt) return refusal;
  }
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (strategy.stage(i).scores()) score(pass, i);
    if (conduct_.at(i).is_skipped && strategy.needs_stage(i))
      return Refusal{.reason = Refusal::Reason::rejected, .stage = choices[i].name, .has_stage_failed = true};
  }
  if (!strategy.picker().has_flag(KVR_FLAG_ADDS_DELAY) ||
      pass.pool.faults().quarantined_for(pass.context.request().tenant, pass.context.now()))
    apply_delays(pass);
  return std::nullopt;
}

template <class Call>
bool Stages::ask(const Pass& pass, std::size_t position, Call call) {
  Conduct& conduct = conduct_.at(position);
  if (conduct.is_skipped) return false;
  conduct.was_asked = true;
  Plugin& stage = pass.pool.strategy()->stage(position);
  const auto call_it = [&] { return call(stage); };
  conduct.is_skipped = !(pass.shares != nullptr ? stage.rehearse(call_it) : call_it());
  conduct.has_faulted |= !stage.last_fault().empty();
  return !conduct.is_skipped;
}

std::optional<Refusal> Stages::filter(const Pass& pass, std::size_t position) {
  Context& context = pass.context;
  keep_.assign(pass.workers.size(), 1);
  kvr_filtering filtering{sizeof filtering, pass.leg, keep_.data(), KVR_DEFER};
  if (!ask(pass, position, [&](Plugin& stage) { return stage.filter(context.asking(), filtering); }))
    return std::nullopt;
  for (std::size_t i = 0; pass.shares != nullptr && i < keep_.size(); ++i) {
    if (keep_[i] == 0) (*pass.shares)[position].removed.push_back(pass.workers[i]->spec->id);
  }
  context.narrow(pass.workers, keep_);
  conduct_.at(position).has_effect |= pass.workers.size() != keep_.size();
  if (!pass.workers.empty()) return std::nullopt;
  return Refusal{.reason = filtering.if_none == KVR_DEFER ? Refusal::Reason::filtered : Refusal::Reason::rejected,
                 .stage = pass.pool.strategy()->stage(position).name()};
}

void Stages::score(const Pass& pass, std::size_t position) {
  Context& context = pass.context;
  delays_s_.assign(pass.workers.size(), 0);
  const kvr_scoring scoring{sizeof scoring, pass.leg, delays_s_.data()};
  if (!ask(pass, position, [&](Plugin& stage) { return stage.score(context.asking(), scoring); })) return;
  for (std::size_t i = 0; pass.shares != nullptr && i < delays_s_.size(); ++i)
    (*pass.shares)[position].added_s.emplace_back(pass.workers[i]->spec->id, delays_s_[i]);
  conduct_.at(position).has_effect |= std::ranges::adjacent_find(delays_s_, std::not_equal_to()) != delays_s_.end();
  context.add_delays(delays_s_);
}

// Such a strategy's scores have no common unit with seconds. So it is offered the least delayed workers, and any other
// that would give its first token sooner than all of those, delay included.
void Stages::apply_delays(const Pass& pass) {
  Context& context = pass.context;
  const std::span views(context.candidates().workers, pass.workers.size());
  const auto [least, most] = std::ranges::minmax(views, {}, &kvr_worker::added_s);
  if (least->added_s == most->added_s) return;
  const auto total_s = [&](std::uint32_t i) { return context.first_token_s(i) + views[i]->added_s; };
  double soonest_s = HUGE_VAL;
  for (std::uint32_t i = 0; i < views.size(); ++i) {
    if (views[i]->added_s == least->added_s) soonest_s = std::min(soonest_s, total_s(i));
  }
  keep_.resize(views.size());
  for (std::uint32_t i = 0; i < views.size(); ++i)
    keep_[i] = views[i]->added_s == least->added_s || total_s(i) < soonest_s ? 1 : 0;
  context.narrow(pass.workers, keep_);
}

}  // namespace kvroute
