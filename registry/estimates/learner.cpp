#include "registry/estimates/learner.hpp"

#include <cmath>

namespace kvroute {
namespace {

// In a shorter prompt, the chat template's own tokens are too large a part.
constexpr std::uint64_t kFewestBytes = 512;
constexpr double kFewestTokens = 256;
// Beside its prefill, a first token waits for the network and for the step that is under way.
constexpr double kNetworkS = 0.005;
constexpr double kStepsWaited = 1.5;
// A prompt with more of it cached, and of this length, spends its time on being tokenized.
constexpr double kWarmShare = 0.7;
constexpr double kFewestWarmTokens = 2048;
constexpr std::size_t kSamplesPerWorkerAndReview = 32;

using Group = std::pair<std::uint32_t, std::string_view>;
Group group_of(const Worker& worker) { return {worker.pool, worker.models.match({}).canonical}; }

bool has_engines_size(const Worker& worker) {
  return worker.spec->cache_tokens == 0 && worker.reported_cache_tokens != 0;
}

// An engine knows its own size. Long replies and other clients can take a part of it, but not nearly all.
double smallest_cache_factor(const Worker& worker) { return has_engines_size(worker) ? 0.5 : 0.001; }

}  // namespace

void Learner::learn(Worker& worker, const Prediction& prediction, Usage usage, const Timing& timing) {
  if (!prediction.saw_prompt) return;
  const double tokens = prediction.tokens;
  worker.usage_audit.screen(prediction.api, prediction.bytes != 0 ? prediction.bytes : prediction.tokens, usage);
  if (usage.prompt_tokens) {
    const double real_tokens = *usage.prompt_tokens;
    if (prediction.bytes >= kFewestBytes)
      registry_.token_sizes().observe(worker.pool, prediction.model, static_cast<double>(prediction.bytes),
                                      real_tokens);
    // Either the count is wrong, or the engine read another prompt than we did.
    if (real_tokens < tokens / 2 - kFewestTokens || real_tokens > 2 * tokens + kFewestTokens) {
      worker.usage_audit.note_absurdity(prediction.api);
      return;
    }
    learn_positions(worker, prediction, *usage.prompt_tokens, usage);
  }
  // Stored KV shows as cached, and its loading as prefill.
  if (prediction.loaded_kv) return;
  if (prediction.offloaded.host + prediction.offloaded.storage != 0) {
    const auto context = static_cast<double>(prediction.context_tokens);
    const double rest_s = worker.costs().prefill_s(prediction.cached_tokens, tokens, context) + kNetworkS +
                          worker.costs().decode_step_s(0, context) / 2;
    if (timing.as_oldest) worker.load_costs.observe(prediction.offloaded, to_seconds(*timing.as_oldest) - rest_s);
    return;
  }

  worker.cache_correction.note_prompt(tokens / static_cast<double>(worker.stated_cache_tokens()));
  std::optional<double> cached;
  if (usage.cached_tokens) {
    cached = tokens * *usage.cached_tokens / *usage.prompt_tokens;
    const double error = *cached - prediction.cached_tokens;
    const bool agrees = !tells_of_cache(std::fabs(error), tokens);
    if (agrees)
      worker.usage_audit.note_agreement(prediction.api, *usage.cached_tokens,
                                        tells_of_cache(std::min<double>(*cached, prediction.cached_tokens), tokens));
    if (worker.usage_audit.trusts_cached(prediction.api) && !prediction.is_exact)
      learn_cache_size(worker, prediction, error);
    // One of the two is wrong about how much was computed, and so the time says nothing of the cost.
    if (!agrees) return;
  }
  // The engine may still have what we take for evicted, and then only a count that we trust would tell. The index soon
  // forgets what it has evicted, but any earlier turn may be in a host tier.
  const double unfound = std::min<double>(prediction.earlier_tokens, tokens) - prediction.cached_tokens;
  const bool may_be_cached = prediction.rest_was_evicted || (!prediction.is_exact && tells_of_cache(unfound, tokens));
  if (may_be_cached && !(cached && worker.usage_audit.trusts_cached(prediction.api))) return;
  learn_costs(worker, prediction, cached, usage, timing);
}

void Learner::learn_positions(Worker& worker, const Prediction& prediction, std::uint32_t tokens, const Usage& usage) {
  const auto bytes = static_cast<double>(prediction.bytes);
  // A count is checked against the one before, so wrong ones could grow from turn to turn.
  if (!prediction.end || tokens > bytes / TokenSizes::kSmallest + kFewestTokens ||
      tokens < bytes / TokenSizes::kLargest)
    return;
  TokenPositions& positions = registry_.prefixes().positions();
  // The last token of a reply is never computed.
  positions.note_prompt(prediction.end->hash, tokens, std::max(usage.output_tokens.value_or(0), 1U) - 1, usage.ending);

  const double block = std::max(worker.block_tokens(), 16U);
  std::optional<std::uint32_t> preambles_hit;
  if (prediction.position && usage.cached_tokens) {
    const TokenPositions::Position& position = *prediction.position;
    const double beyond = static_cast<double>(*usage.cached_tokens) - position.tokens;
    if (position.is_preamble && *usage.cached_tokens != 0 && std::fabs(beyond) <= 0.25 * position.tokens + 4 * block)
      preambles_hit = usage.cached_tokens;
    if (position.reply_tokens >= 2 * block && beyond > -2 * block)
      worker.reply_reuse.observe(position.ending, beyond / (position.reply_tokens - block));
  }
  if (prediction.preamble) {
    const auto guess = static_cast<std::uint32_t>(tokens * (prediction.preamble->bytes / bytes));
    positions.note_preamble(prediction.preamble->hash, guess, preambles_hit, worker.handle.slot);
  }
}

void Learner::learn_cache_size(Worker& worker, const Prediction& prediction, double error) {
  CacheCorrection& correction = worker.cache_correction;
  const double tokens = prediction.tokens;
  const bool missed = tells_of_cache(-error, tokens);
  double change = 1;
  if (prediction.hit_depth) {
    const double depth = static_cast<double>(*prediction.hit_depth) / static_cast<double>(worker.stated_cache_tokens());
    change *= correction.observe({depth, !missed}, prediction.cache_factor, smallest_cache_factor(worker));
  }
  if (!missed && tells_of_cache(tokens - prediction.cached_tokens, tokens)) {
    const CacheCorrection::Remainder rest{prediction.api, prediction.rest_was_evicted, tells_of_cache(error, tokens)};
    change *= correction.observe(rest, prediction.cache_factor, has_engines_size(worker));
  }
  if (change == 1) return;

  // Workers that were described alike are probably wrong alike, and evidence is scarce. It is scarcest for a cache
  // that is larger than described, since a prefix that we take for evicted seldom goes back to the same worker.
  const double step = std::clamp(change, 0.8, 1.25);
  const Group group = group_of(worker);
  for (Worker* other : registry_.workers().all()) {
    const bool lags = (other->cache_correction.factor() < correction.factor()) == (change > 1);
    const double shared = change > 1 && other->cache_correction.factor() >= 1 ? step : std::sqrt(step);
    if (other != &worker && lags && other->stated_cache_tokens() == worker.stated_cache_tokens() &&
        group_of(*other) == group)
      other->cache_correction.scale(shared, smallest_cache_factor(*other));
  }
}

void Learner::learn_costs(Worker& worker, const Prediction& prediction, std::optional<double> reported_cached,
                          const Usage& usage, const Timing& timing) {
  CostCorrection& correction = worker.cost_correction;
  CostModel costs = worker.stated_costs();
  const double stated_prompt_s = std::exchange(costs.prompt_s, 0);
  const double tokens = prediction.tokens;
  const double cached = reported_cached.value_or(prediction.cached_tokens);
  const auto context = static_cast<double>(prediction.context_tokens);
  const double prefill_s = costs.prefill_s(cached, tokens, context);
  const double step_s = costs.decode_step_s(0, context);
  const bool is_warm = cached >= kWarmShare * tokens && tokens >= kFewestWarmTokens;

  // The engine's clock leaves out the network, tokenizing and its queue. Ours bounds what it can claim.
  const double bound_s = to_seconds(timing.to_first_token.value_or(timing.whole));
  const bool engine_timed = usage.prefill_s > 0 && *usage.prefill_s + usage.queue_s.value_or(0) <= bound_s;
  const std::optional<Duration> took = engine_timed ? timing.to_first_token : timing.as_oldest;
  // Without a report, a hit that took about as long as a miss may have been one.
  const bool may_have_missed =
      !reported_cached && tells_of_cache(cached, tokens) &&
      (engine_timed ? *usage.prefill_s : to_seconds(took.value_or(Duration()))) >
          0.7 * correction.factor() * costs.prefill_s(0, tokens, context) + kNetworkS + kStepsWaited * step_s;
  if (may_have_missed || (!engine_timed && !took)) return;

  const double old_factor = correction.factor();
  const int measured_terms = correction.measured_terms();
  if (engine_timed) {
    // The time of a few tokens is mostly that of the step which they happened to share.
    if (tokens - cached >= kFewestTokens)
      correction.observe_prefill({*usage.prefill_s, prefill_s + step_s, 0}, stated_prompt_s);
    if (took && usage.queue_s && tokens >= kFewestWarmTokens) {
      const double outside_engine_s = to_seconds(*took) - *usage.prefill_s - *usage.queue_s;
      correction.observe_prompt({outside_engine_s - kNetworkS, 0, tokens}, stated_prompt_s);
    }
  } else {
    const CostCorrection::Sample sample{to_seconds(*took), prefill_s + kNetworkS + kStepsWaited * step_s, tokens};
    if (is_warm) {
      correction.observe_prompt(sample, stated_prompt_s);
    } else {
      correction.observe_prefill(sample, stated_prompt_s);
    }
  }

  const Group group = group_of(worker);
  if (correction.factor() != old_factor && correction.factor() != 1) {
    for (const Worker* other : registry_.workers().all()) {
      if (other != &worker && group_of(*other) == group && correction.adopt_if_close(other->cost_correction.factor()))
        break;
    }
  }
  // Otherwise the workers that have not been measured yet would look many times faster, or slower, than this one.
  if (correction.measured_terms() > measured_terms || correction.factor() != old_factor) {
    for (Worker* other : registry_.workers().all()) {
      if (group_of(*other) == group) other->cost_correction.assume(correction);
    }
  }
  if (++cost_samples_ >= kSamplesPerWorkerAndReview * registry_.workers().all().size()) retry_starved_workers();
}

// A worker that looks slow gets no requests, and so no chance to show that it was only warming up.
void Learner::retry_starved_workers() {
  cost_samples_ = 0;
  std::map<Group, std::vector<const Worker*>> sampled;
  std::vector<Worker*> starved;
  for (Worker* worker : registry_.workers().all()) {
    if (worker->cost_correction.take_was_sampled()) {
      sampled[group_of(*worker)].push_back(worker);
    } else {
      starved.push_back(worker);
    }
  }
  const auto factor_of = [](const Worker* worker) { return worker->cost_correction.factor(); };
  for (auto& [group, workers] : sampled) std::ranges::sort(workers, {}, factor_of);
  for (Worker* worker : starved) {
    const auto alike = sampled.find(group_of(*worker));
    if (alike == sampled.end()) continue;
    const Worker& usual = *alike->second[alike->second.size() / 2];
    if (factor_of(worker) <= factor_of(&usual) && worker->costs().prompt_s <= usual.costs().prompt_s) continue;
    worker->cost_correction = CostCorrection(std::min(factor_of(worker), factor_of(&usual)));
    worker->cost_correction.assume(usual.cost_correction);
  }
}

}  // namespace kvroute
