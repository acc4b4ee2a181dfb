#include "registry/estimates/learner.hpp"

#include <cmath>

namespace kvroute {
namespace {

// In a shorter prompt, the chat template's own tokens are too large a part.
constexpr std::uint64_t kFewestBytes = 512;
constexpr double kFewestTokens = 256;
constexpr std::uint32_t kFewestSteps = 3;
// A whole reply that comes sooner may be from a cache of replies, and is mostly network in any case.
constexpr double kShortestWholeS = 0.025;
// Of the tokens that others were taken to compute meanwhile, this share may have been cached, or the reverse.
constexpr double kDoubtOfOthers = 0.05;

using Group = std::pair<std::uint32_t, std::string_view>;
Group group_of(const Worker& worker) { return {worker.pool, worker.models.match({}).canonical}; }

auto kind_of(const Worker& worker) { return std::tuple_cat(group_of(worker), std::tie(worker.spec->costs)); }

SharedCosts::WorkerKey key_of(const Worker& worker) { return mix(worker.handle.slot, worker.handle.generation); }

bool has_engines_size(const Worker& worker) {
  return worker.spec->cache_tokens == 0 && worker.reported_cache.gpu_tokens != 0;
}

// An engine knows its own size. Long replies and other clients can take a part of it, but not nearly all.
double smallest_cache_factor(const Worker& worker) { return has_engines_size(worker) ? 0.5 : 0.001; }

}  // namespace

void Learner::learn(Worker& worker, const Prediction& prediction, Usage usage, const Timing& timing) {
  if (!prediction.saw_prompt) return;
  // In an overload the router can only guess which requests the engine is working on, so what it knows stands.
  const bool learns_costs = !timing.ended_in_overload || worker.confidence() != Confidence::borne_out;
  if (learns_costs) learn_steps(worker, usage, timing);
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
  if (prediction.offloaded.host + prediction.offloaded.storage != 0) {
    const auto context = static_cast<double>(prediction.context_tokens);
    const double rest_s = worker.costs().prefill_s(prediction.cached_tokens, tokens, context) + worker.costs().lag_s +
                          worker.costs().decode_step_s(0, context) / 2;
    // A wait that passed for loading would make the host tier look no better than a miss.
    const bool has_waited = prediction.waited_for_slot || prediction.may_wait_for_memory;
    if (timing.as_oldest && !has_waited && (cached || prediction.is_exact))
      worker.load_costs.observe(prediction.offloaded, to_seconds(*timing.as_oldest) - rest_s);
    return;
  }
  // The engine may still have what we take for evicted, and then only a count that we trust would tell. The index soon
  // forgets what it has evicted, but any earlier turn may be in a host tier.
  const double unfound = std::min<double>(prediction.earlier_tokens, tokens) - prediction.cached_tokens;
  const bool may_be_cached = prediction.rest_was_evicted || (!prediction.is_exact && tells_of_cache(unfound, tokens));
  if (may_be_cached && !(cached && worker.usage_audit.trusts_cached(prediction.api))) return;
  // Every engine computes the last token.
  if (!worker.usage_audit.trusts_cached(prediction.api) || cached >= tokens) cached.reset();
  if (learns_costs) learn_costs(worker, prediction, cached, usage, timing);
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
    // Prose takes far fewer tokens for its bytes than code does, so a guess may be off by a half.
    const double doubt = position.is_guess ? 0.5 : 0.25;
    if (position.is_preamble && *usage.cached_tokens != 0 && std::fabs(beyond) <= doubt * position.tokens + 4 * block)
      preambles_hit = usage.cached_tokens;
    if (position.reply_tokens >= 2 * block && prediction.offloaded.host == 0 && beyond > -2 * block)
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

// From a stream's first token to its last.
void Learner::learn_steps(Worker& worker, const Usage& usage, const Timing& timing) {
  const std::uint32_t tokens = usage.output_tokens.value_or(usage.token_events);
  if (!timing.to_first_token || !timing.at_end || tokens <= kFewestSteps || !usage.counts_steps) return;
  CostSample sample = WorkMeter::between(timing.at_first_token, *timing.at_end);
  sample.steps = tokens - 1;
  sample.doubtful_tokens += kDoubtOfOthers * sample.others_tokens;
  add_sample(worker, sample);
}

// From its placement to its first token, or to its end if it is not a stream.
void Learner::learn_costs(Worker& worker, const Prediction& prediction, std::optional<double> reported_cached,
                          const Usage& usage, const Timing& timing) {
  const CostModel costs = worker.costs();
  const double tokens = prediction.tokens, cached = reported_cached.value_or(prediction.cached_tokens);
  const bool is_stream = timing.to_first_token.has_value();
  if (!is_stream && !timing.at_end) return;
  CostSample sample = WorkMeter::between(timing.at_start, is_stream ? timing.at_first_token : *timing.at_end);
  CostSample own{.chunked_tokens = tokens - cached, .batch = sample.batch, .context = sample.context};
  own.add_prefill(cached, tokens);

  // The engine's clock leaves out the network, tokenizing and its queue. Ours bounds what it can claim.
  const bool engine_timed = usage.prefill_s > 0 && *usage.prefill_s + usage.queue_s.value_or(0) <= sample.seconds;
  // Without a report, a hit that took about as long as a miss may have been one.
  if (!reported_cached && tells_of_cache(cached, tokens)) {
    const double miss_s = costs.prefill_s(0, tokens, static_cast<double>(prediction.context_tokens));
    const double took_s = to_seconds(timing.as_oldest.value_or(Duration())) - costs.lag_s - 1.5 * costs.step_s;
    if ((engine_timed ? *usage.prefill_s : took_s) > 0.7 * miss_s) return;
  }
  if (engine_timed) {
    own.seconds = *usage.prefill_s;
    own.doubtful_tokens =
        std::min<double>(timing.at_start.queued_tokens + timing.at_first_token.queued_tokens, costs.chunk_tokens) / 2;
    add_sample(worker, own);
    if (is_stream && usage.queue_s)
      add_sample(worker, {.seconds = sample.seconds - own.seconds - *usage.queue_s, .prompt_tokens = tokens});
    if (is_stream) return;
  }
  // A wait for a slot is no cost.
  if (prediction.waited_for_slot) return;
  if (!is_stream && (!usage.output_tokens || !usage.counts_steps || sample.seconds < kShortestWholeS)) return;
  // The meter has counted its prefill as predicted.
  CostSample booked;
  booked.add_prefill(prediction.cached_tokens, tokens);
  sample.others_tokens = std::max(sample.others_tokens - booked.tokens, 0.0);
  sample.others_pairs = std::max(sample.others_pairs - booked.pairs, 0.0);
  sample.add_prefill(cached, tokens);
  sample.doubtful_tokens +=
      kDoubtOfOthers * (sample.others_tokens + (reported_cached || prediction.is_exact ? 0 : cached));
  sample.doubtful_tokens += std::fabs(cached - prediction.cached_tokens) / 2;
  sample.prompt_tokens = tokens;
  sample.chunked_tokens = timing.at_start.queued_tokens + own.chunked_tokens;
  // It finds a step half done.
  sample.steps = (prediction.context_tokens != 0 && timing.at_start.queued_tokens == 0 ? 0.5 : 0) +
                 (is_stream ? 0 : std::max(*usage.output_tokens, 1U) - 1);
  add_sample(worker, sample);
}

void Learner::add_sample(Worker& worker, const CostSample& sample) {
  const auto kind = kind_of(worker);
  const std::span<Worker* const> all = registry_.workers().all();
  auto shared = costs_.find(kind);
  if (shared == costs_.end()) {
    if (costs_.size() > 2 * all.size()) forget_kinds_without_workers();
    shared = costs_.try_emplace(Kind(kind), worker.spec->costs, worker.learned_costs).first;
  }
  // A worker that has joined need not wait for the next review.
  if (Worker& other = *all[samples_++ % all.size()]; !other.learned_costs) {
    if (const auto its = costs_.find(kind_of(other)); its != costs_.end())
      other.learned_costs = its->second.of(key_of(other));
  }
  if (!shared->second.add(key_of(worker), sample)) return;
  std::vector<Worker*> alike;
  std::ranges::copy_if(all, std::back_inserter(alike), [&](const Worker* other) { return kind_of(*other) == kind; });
  shared->second.review(alike.size());
  for (Worker* each : alike) each->learned_costs = shared->second.of(key_of(*each));
}

void Learner::forget_kinds_without_workers() {
  decltype(costs_) kept;
  for (const Worker* worker : registry_.workers().all()) {
    if (const auto its = costs_.find(kind_of(*worker)); its != costs_.end()) kept.insert(costs_.extract(its));
  }
  costs_ = std::move(kept);
}

}  // namespace kvroute
