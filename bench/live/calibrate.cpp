#include "bench/live/calibrate.hpp"

#include <fmt/format.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "bench/live/caller.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/probes/models.hpp"
#include "registry/estimates/cost_fit.hpp"

namespace kvroute::bench {
namespace {

constexpr std::uint32_t kShortWords = 16, kLongestTokens = 32768;
constexpr std::size_t kLargestBatch = 128, kLongBatch = 16;
constexpr int kRoundsOfFit = 40;
// A stream that stands still for this long behind another's prompt is noticed.
constexpr double kNoticedGapS = 0.15;

// One prompt's times to the first token: when it was new, and when it was sent again.
struct TimedPrompt {
  double tokens = 0, cold_s = 0, warm_s = 0;
};

double per_token_s(const Sample& sample) {
  return (sample.finish_s - sample.first_token_s) / std::max(sample.output_tokens - 1, 1U);
}

class Calibrator {
 public:
  Calibrator(const ReplaySettings& settings, double seconds) : settings_(settings), seconds_(seconds) {}

  Calibration run() {
    loop_.spawn(measure());
    loop_.run();
    if (!fatal_.empty()) throw std::runtime_error(fatal_);
    return result_;
  }

 private:
  io::Task<> measure() {
    fatal_ = co_await caller_.begin();
    for (const auto part : {&Calibrator::read_facts, &Calibrator::time_steps, &Calibrator::find_longest_prompt,
                            &Calibrator::time_stall, &Calibrator::time_rounds, &Calibrator::look_for_first_prompt}) {
      if (!fatal_.empty()) break;
      const io::Task<> running = (this->*part)();
      co_await running;
    }
    if (fatal_.empty()) {
      result_.costs = fit_costs(samples_, result_.costs, result_.costs, kRoundsOfFit);
      advise();
    }
    loop_.stop();
  }

  TraceRequest fresh(std::uint32_t words, std::uint32_t output_tokens) {
    return {.input_tokens = words, .output_tokens = output_tokens, .session = mix(salt_, ++made_)};
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the request.
  io::Task<Sample> ask(TraceRequest request) {
    Sample sample;
    co_await fill(std::move(request), sample);
    co_return sample;
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  io::Task<> fill(TraceRequest request, Sample& sample) {
    ++open_;
    sample.arrival_s = caller_.now_s();
    const Caller::Failure failure = co_await caller_.send(request, sample, never_);
    if (fatal_.empty() && !failure.message.empty())
      fatal_ = fmt::format("a prompt of {} words has failed: {}", request.input_tokens, failure.message);
    sent_tokens_ += sample.input_tokens - sample.cached_tokens.value_or(0);
    --open_;
    ended_.notify();
  }

  io::Task<> all_ended() {
    while (open_ != 0) co_await ended_.wait();
  }

  io::Task<> read_facts() {
    const http::Fetched metrics = co_await caller_.get("/metrics");
    const http::Fetched models = co_await caller_.get("/v1/models");
    const http::Fetched props = co_await caller_.get("/props");
    const std::optional<EngineMetrics> engine = metrics.ok() ? read_engine_metrics(metrics.body) : std::nullopt;
    has_metrics_ = engine.has_value();
    was_busy_ = engine && engine->running + engine->waiting != 0;
    result_.cache_tokens = engine ? engine->cache.gpu_tokens : 0;
    for (const Model& model : read_models(try_parse_json(models.body))) {
      if (model.id == caller_.model()) longest_ = std::min(longest_, model.max_length);
    }
    is_sglang_ =
        metrics.body.find("sglang:") != std::string::npos || models.body.find("\"sglang\"") != std::string::npos;
    const EngineKind& kind = engine_kind(is_sglang_ ? Engine::sglang : Engine::vllm);
    const http::Fetched page = co_await caller_.get(std::string(kind.setup_routes.front()));
    const EngineSetup setup = page.ok() ? kind.read_setup(try_parse_json(page.body), std::nullopt) : EngineSetup();
    has_events_ = !setup.events.empty();
    if (result_.cache_tokens == 0) result_.cache_tokens = setup.cache.gpu_tokens;
    const Json llama = try_parse_json(props.body);
    const Json &slots = member(llama, "total_slots"),
               &length = member(member(llama, "default_generation_settings"), "n_ctx");
    is_llama_cpp_ = slots.is_number_unsigned() && length.is_number_unsigned();
    if (!is_llama_cpp_) co_return;
    longest_ = std::min(longest_, length.get<std::uint32_t>());
    result_.batch_limit = slots.get<std::size_t>();
  }

  io::Task<> time_steps() {
    const Sample warm_up = co_await ask(fresh(kShortWords, 8));
    reply_tokens_ = static_cast<std::uint32_t>(
        std::clamp(0.02 * seconds_ / std::max(per_token_s(warm_up), 1e-6), 8.0, std::min(longest_ / 8.0, 128.0) + 8));
    const Sample alone = co_await ask(fresh(kShortWords, reply_tokens_));
    alone_s_ = std::max(per_token_s(alone), 1e-6);
  }

  // An engine that counts its hits in whole blocks may have reused the rest too.
  void note_first_token(const Sample& sample, double cached, bool is_repeat) {
    const double tokens = sample.input_tokens, rest = tokens - cached;
    CostSample& timed = samples_.emplace_back(CostSample{.seconds = sample.first_token_s - sample.arrival_s,
                                                         .chunked_tokens = rest,
                                                         .doubtful_tokens = is_repeat && rest < 2048 ? rest : 0,
                                                         .prompt_tokens = tokens});
    timed.add_prefill(cached, tokens);
  }

  io::Task<> time_prompt(std::uint32_t words) {
    const TraceRequest request = fresh(words, 1);
    const Sample cold = co_await ask(request);
    const Sample warm = co_await ask(request);
    reports_hits_ = reports_hits_ || warm.cached_tokens.has_value();
    note_first_token(cold, cold.cached_tokens.value_or(0), false);
    note_first_token(warm, warm.cached_tokens.value_or(std::max(cold.input_tokens, 1U) - 1), true);
    last_prompt_ = {static_cast<double>(cold.input_tokens), cold.first_token_s - cold.arrival_s,
                    warm.first_token_s - warm.arrival_s};
    if (!first_prompt_ && words >= 8 * kShortWords)
      std::tie(first_prompt_, sent_before_first_) = std::pair(request, sent_tokens_);
  }

  // Twice as long each time, until one is slow or long enough. Lengths are just over a power of two, so that nearly all
  // of a prompt is in whole blocks.
  io::Task<> find_longest_prompt() {
    for (longest_words_ = kShortWords; fatal_.empty(); longest_words_ *= 2) {
      co_await time_prompt(longest_words_ + 1);
      if (last_prompt_.cold_s > seconds_ / 40 || 2 * last_prompt_.tokens + 2 * reply_tokens_ > longest_) break;
    }
    longest_prompt_ = last_prompt_;
  }

  // Each kind of load comes round several times, so that a busy moment of the machine is outvoted.
  io::Task<> time_rounds() {
    const TraceRequest shared = fresh(longest_words_ + 1, reply_tokens_);
    for (std::uint32_t round = 0; fatal_.empty() && (round == 0 || caller_.now_s() < 0.9 * seconds_); ++round) {
      for (std::uint32_t shift = round % 2; shift < 8; shift += 2)
        co_await time_prompt(std::max(longest_words_ >> shift, kShortWords) + 1);
      co_await time_batch(fresh(kShortWords, reply_tokens_), 1);
      co_await time_batch(fresh(kShortWords, reply_tokens_), kLargestBatch);
      // The slots of llama.cpp share no cache, so each would compute the prompt.
      co_await time_batch(shared, is_llama_cpp_ || round % 2 != 0 ? 1 : kLongBatch);
    }
  }

  // Times the last stream to begin before the first has ended, since no prefill holds that one up.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  io::Task<> time_batch(TraceRequest request, std::size_t count) {
    std::deque<Sample> streams(result_.batch_limit != 0 ? std::min(result_.batch_limit, count) : count);
    for (Sample& stream : streams) loop_.spawn(fill(request, stream));
    co_await all_ended();
    std::ranges::sort(streams, {}, &Sample::first_token_s);
    const auto late = std::ranges::upper_bound(streams, std::ranges::min(streams, {}, &Sample::finish_s).finish_s, {},
                                               &Sample::first_token_s);
    if (late == streams.begin() || !fatal_.empty()) co_return;
    if (const auto batch = static_cast<std::size_t>(late - streams.begin());
        2 * batch <= streams.size() && count == kLargestBatch)
      result_.batch_limit = batch;
    const Sample& timed = *std::prev(late);
    CostSample sample{.seconds = timed.finish_s - timed.first_token_s, .steps = timed.output_tokens - 1.0};
    if (sample.seconds <= 0) co_return;
    for (const Sample& each : streams) {
      const double shared_s =
          std::min(each.finish_s, timed.finish_s) - std::max(each.first_token_s, timed.first_token_s);
      sample.batch += std::max(shared_s, 0.0) / sample.seconds;
    }
    sample.context = sample.batch * (timed.input_tokens + timed.output_tokens / 2.0);
    samples_.push_back(sample);
  }

  // A stream stands still for one step of another's prefill, which shows how many tokens that step takes.
  io::Task<> time_stall() {
    double share = 1;
    if (result_.batch_limit != 1) {
      Sample stream, prompt;
      loop_.spawn(fill(fresh(kShortWords, 2 * reply_tokens_), stream));
      while (stream.output_tokens == 0 && open_ != 0)
        co_await loop_.sleep_until(io::now() + std::chrono::milliseconds(1));
      loop_.spawn(fill(fresh(longest_words_, 1), prompt));
      co_await all_ended();
      gap_s_ = stream.longest_gap_s;
      // A stream that ended first has seen none of it.
      if (gap_s_ > 2 * alone_s_)
        share = std::min(gap_s_ / std::max(longest_prompt_.cold_s - longest_prompt_.warm_s, 1e-6), 1.0);
    }
    const double tokens = std::max(share * longest_prompt_.tokens, 16.0);
    result_.costs.chunk_tokens = static_cast<std::uint32_t>(std::exp2(std::round(std::log2(tokens))));
  }

  // An engine that states no size holds at least all that has come since a prompt that it still has.
  io::Task<> look_for_first_prompt() {
    if (result_.cache_tokens != 0 || !first_prompt_) co_return;
    const Sample sample = co_await ask(*first_prompt_);
    is_cache_floor_ = 2 * sample.cached_tokens.value_or(0) > sample.input_tokens;
    if (is_llama_cpp_) result_.cache_tokens = result_.batch_limit * longest_;
    if (is_cache_floor_) result_.cache_tokens = std::max(result_.cache_tokens, sent_tokens_ - sent_before_first_);
  }

  void advise() {
    const auto say_if = [this](bool applies, std::string sentence) {
      if (applies) result_.advice.push_back(std::move(sentence));
    };
    const auto for_engine = [this](const char* vllm, const char* sglang, const char* llama_cpp) {
      return is_llama_cpp_ ? llama_cpp : (is_sglang_ ? sglang : vllm);
    };
    say_if(was_busy_, "The worker had other requests, so these times are too long. Drain it and measure again.");
    say_if(longest_prompt_.warm_s > 0.8 * longest_prompt_.cold_s && longest_prompt_.cold_s > 0.05,
           fmt::format("A prompt is hardly quicker the second time. Check the prefix cache: {}.",
                       for_engine("--enable-prefix-caching", "no --disable-radix-cache", "no --no-cache-prompt")));
    say_if(!reports_hits_,
           fmt::format("Its usage has no details of cached tokens, from which the router learns. Add {}.",
                       for_engine("--enable-prompt-tokens-details", "--enable-cache-report", "a newer llama.cpp")));
    say_if(!has_metrics_, fmt::format("It gives no metrics that show its load. Use {}.",
                                      for_engine("no --disable-log-stats", "--enable-metrics", "--metrics")));
    say_if(!has_events_ && !is_llama_cpp_,
           "It lists no KV events, which tell the router what it really holds. Add --kv-events-config, as "
           "docs/kv-events.md shows.");
    say_if(gap_s_ > kNoticedGapS,
           fmt::format("A long prompt held another stream up for {}. A prefill threshold would shorten that: {}.",
                       duration_words(gap_s_),
                       for_engine("--long-prefill-token-threshold 2048", "--chunked-prefill-size 2048",
                                  "a smaller --batch-size")));
    say_if(is_cache_floor_,
           "It does not state the size of its cache, and cache_tokens is only as much as it was seen to hold.");
    say_if(result_.cache_tokens == 0,
           "It does not state the size of its cache. Add cache_tokens to the profile yourself.");
  }

  const ReplaySettings& settings_;
  const double seconds_;
  const Workload workload_;
  io::Cancel never_;
  io::Loop loop_;
  Caller caller_{workload_, settings_, loop_};
  io::Signal ended_{loop_};
  std::size_t open_ = 0;
  const std::uint64_t salt_ = hash64(random_hex(16));  // So that no earlier run has left its prompts in the cache.
  std::uint64_t made_ = 0, sent_tokens_ = 0, sent_before_first_ = 0;
  std::string fatal_;

  std::uint32_t longest_ = kLongestTokens, longest_words_ = 0, reply_tokens_ = 0;
  bool has_metrics_ = false, has_events_ = false, reports_hits_ = false, was_busy_ = false, is_cache_floor_ = false;
  bool is_sglang_ = false, is_llama_cpp_ = false;
  double alone_s_ = 0, gap_s_ = 0;
  std::vector<CostSample> samples_;
  TimedPrompt last_prompt_, longest_prompt_;
  std::optional<TraceRequest> first_prompt_;
  Calibration result_;
};

}  // namespace

Calibration calibrate(ReplaySettings settings, double seconds) {
  settings.names_session = false;
  settings.ignores_eos = true;
  return Calibrator(settings, seconds).run();
}

}  // namespace kvroute::bench
