#include "bench/sim/setting.hpp"

#include <cmath>

namespace kvroute::bench {

void Setting::adopt(const WorkerSpec& profile) {
  const CostModel costs = profile.costs.value_or(CostModel());
  step_ms = costs.step_s * 1e3;
  token_us = costs.token_s * 1e6;
  attention_ns = costs.attention_s * 1e9;
  decode_us = costs.decode_s * 1e6;
  context_ns = costs.context_s * 1e9;
  chunk_tokens = costs.chunk_tokens;
  prompt_us = costs.prompt_s * 1e6;
  lag_ms = costs.lag_s * 1e3;
  batch_limit = profile.capacity;
  if (profile.cache_tokens != 0) cache_tokens = static_cast<double>(profile.cache_tokens);
  hardware = profile.hardware;
  kv_bytes_per_token = hardware.kv_bytes_per_token;
  host_tokens = static_cast<double>(hardware.host_tokens);
  host_load_us = 1e6 * HostTier().load_s * hardware.host_scale();
  hybrid = hardware.is_hybrid ? 1 : 0;
}

Hardware Setting::hardware_of(std::size_t worker) const {
  const WorkerSpec* spec = configured(worker);
  if (spec != nullptr && spec->hardware != Hardware()) return spec->hardware;
  return {kv_bytes_per_token, static_cast<std::uint64_t>(host_tokens), hardware.gpus, hybrid != 0, hardware.error};
}

HostTier Setting::host_tier_of(std::size_t worker) const {
  const Hardware own = hardware_of(worker);
  return {static_cast<std::uint64_t>(static_cast<double>(own.host_tokens) / shrink),
          host_load_us / 1e6 * own.host_scale() / hardware.host_scale() * shrink / speed};
}

Scheduling Setting::scheduling_of(std::size_t worker) const {
  const WorkerSpec* spec = configured(worker);
  return {memory != 0, spec != nullptr && spec->capacity != 0 ? spec->capacity : static_cast<std::size_t>(batch_limit),
          static_cast<std::uint32_t>(long_prefill_tokens), hardware_of(worker).is_hybrid};
}

CostModel Setting::costs_of(std::size_t worker) const {
  const WorkerSpec* spec = configured(worker);
  const CostModel usual{step_ms / 1e3,   token_us / 1e6,   attention_ns / 1e9,
                        decode_us / 1e6, context_ns / 1e9, static_cast<std::uint32_t>(chunk_tokens),
                        prompt_us / 1e6, lag_ms / 1e3};
  const CostModel costs = spec != nullptr ? spec->costs.value_or(usual) : usual;
  return scaled(costs.slowed(slowness * (static_cast<double>(worker) < slow_workers ? slow_factor : 1)), shrink, speed);
}

std::uint64_t Setting::cache_of(std::size_t worker) const {
  const WorkerSpec* spec = configured(worker);
  const double tokens =
      spec != nullptr && spec->cache_tokens != 0 ? static_cast<double>(spec->cache_tokens) : cache_tokens;
  return static_cast<std::uint64_t>(tokens / shrink * (static_cast<double>(worker) < small_workers ? small_factor : 1));
}

bool Setting::is_incompatible(std::size_t worker) const {
  return static_cast<double>(worker) >= workers - std::floor(workers * incompatible_share);
}

std::span<const Knob> knobs() {
  using S = Setting;
  static constexpr auto kKnobs = std::to_array<Knob>({
      {"workers", &S::workers, 1, 4096, true, "How many"},
      {"cache-tokens", &S::cache_tokens, 0, 1e9, true, "Each worker's prefix cache"},
      {"load", &S::load, 0.01, 1e6, false, "Multiplies the arrival rate"},
      {"users", &S::users, 1, 1e5, true, "Play sessions in a closed loop, with this many users"},
      {"seconds", &S::seconds, 1, 1e6, false, "For how long"},
      {"steady", &S::steady, 0, 1, true,
       "1 if users begin as they would be spread after a long time, as they do for size"},
      {"speed", &S::speed, 0.01, 1000, false,
       "Its workers and users are this many times faster; figures are scaled back"},
      {"memory", &S::memory, 0, 1, true,
       "1 if running requests pin their blocks, as they do by default in a closed loop"},
      {"batch-limit", &S::batch_limit, 0, 1e6, true, "Requests that a worker runs at once; 0 for no limit"},
      {"long-prefill-tokens", &S::long_prefill_tokens, 0, 1e6, true, "Of one prompt in a step; 0 for no limit"},
      {"cache-output", &S::cache_output, 0, 1, true, "1 if a session's next turn finds the reply cached too"},
      {"hybrid", &S::hybrid, 0, 1, true, "1 if a hit needs a Mamba state that was saved just where it ends"},
      {"host-tokens", &S::host_tokens, 0, 1e9, true, "Each worker's second cache, in host memory"},
      {"host-load-us", &S::host_load_us, 0, 1e5, false, "Per token that is loaded from it"},
      {"kv-bytes-per-token", &S::kv_bytes_per_token, 1, 1e9, true, "The size of KV, over all of a worker's GPUs"},
      {"foreign-share", &S::foreign_share, 0, 0.99, false,
       "Of the sessions, those that bypass the router, and are not counted"},
      {"link-gb-per-s", &S::link_gb_per_s, 0, 1e4, false, "The links over which workers move KV; 0 for none"},
      {"link-latency-ms", &S::link_latency_ms, 0, 1e4, false, "Before each such transfer"},
      {"prefill-workers", &S::prefill_workers, 0, 4095, true,
       "With links, how many only prefill; the rest decode, and none pulls"},
      {"events", &S::events, 0, 1, true, "1 if the workers publish KV events"},
      {"event-lag-ms", &S::event_lag_ms, 0, 1e6, false, "From the end of a step to the router"},
      {"event-loss", &S::event_loss, 0, 1, false, "Of their batches, the share that is lost for good"},
      {"slow-workers", &S::slow_workers, 0, 4096, true, "How many are slower"},
      {"slow-factor", &S::slow_factor, 0.01, 100, false, "By how much"},
      {"small-workers", &S::small_workers, 0, 4096, true, "How many have a smaller cache"},
      {"small-factor", &S::small_factor, 0, 100, false, "Its share of the others'"},
      {"fail-at", &S::fail_at, 0, 1, false, "The first worker dies after this share of the requests; 0 for never"},
      {"incompatible-share", &S::incompatible_share, 0, 1, false,
       "Of the workers, those that cannot read the KDNs' KV"},
      {"streamed-share", &S::streamed_share, 0, 1, false, "Of the requests, those whose first token the router sees"},
      {"told-cache", &S::told_cache, 0, 100, false,
       "The router is told this multiple of the cache size; 0 for nothing"},
      {"told-cost", &S::told_cost, 0, 100, false, "Likewise, of the costs"},
      {"usage", &S::usage, 0, 1, true, "0 if replies carry no usage"},
      {"metrics", &S::metrics, 0, 1, true, "0 if the router cannot read the workers' queues and hit counters"},
      {"max-wait-s", &S::max_wait_s, 0.001, 1e6, false, "The router's queue.max_wait_s"},
      {"admission-wait-s", &S::admission_wait_s, 0.001, 1e6, false, "The router's admission.max_wait_s"},
      {"shed", &S::shed, 0, 2, true, "Load is shed under no strategy (0), the default one and your own (1) or all (2)"},
      {"shortlist-above", &S::shortlist_above, 64, 16384, true, "The router's plugins.shortlist_above"},
      {"routers", &S::routers, 1, 64, true, "Replicas, behind a balancer that picks one at random"},
      {"digest-ms", &S::digest_ms, 0, 1e6, false, "How often they tell each other their bookings; 0 to share nothing"},
      {"lag-ms", &S::lag_ms, 0, 1e4, false, "From the router to a worker"},
      {"step-ms", &S::step_ms, 0.001, 1e4, false, "The fixed cost of a step"},
      {"token-us", &S::token_us, 0, 1e5, false, "Per prompt token"},
      {"prompt-us", &S::prompt_us, 0, 1e5, false, "Per prompt token, cached or not, ahead of the steps"},
      {"attention-ns", &S::attention_ns, 0, 1e4, false, "Per pair of prompt tokens"},
      {"decode-us", &S::decode_us, 0, 1e5, false, "Per decoding request and step"},
      {"context-ns", &S::context_ns, 0, 1e5, false, "Per token behind a decoding request, each step"},
      {"chunk-tokens", &S::chunk_tokens, 16, 1e6, true, "Prompt tokens in a step, at most"},
      {"kdn-mbps", &S::kdn_mbps, 1, 1e9, false, "The first KDN's bandwidth; the second has half"},
      {"kdn-latency-ms", &S::kdn_latency_ms, 0, 1e4, false, "Before each transfer"},
      {"goal-ttft-ms", &S::goal_ttft_ms, 0, 1e9, false,
       "For goodput: the longest time to first token, which is 5000 with --users"},
      {"goal-token-ms", &S::goal_token_ms, 0, 1e9, false, "For goodput: the longest mean time per token"},
  });
  return kKnobs;
}

}  // namespace kvroute::bench
