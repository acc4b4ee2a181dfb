// In the style of llm-d's default of 2026: among the workers that have most of the prompt, the fewest uncached tokens
// in flight, unless their backlog is far longer than another's. O(workers) per pick.
#include "kvroute/strategy.hpp"

namespace {

struct WarmFirst {
  double affinity_threshold = 0.8;
  double max_penalty_s = 18;
  double prefill_tokens_per_s = 15'928;

  void parameters(kvr::Parameters& p) {
    p.number("affinity_threshold", affinity_threshold, 0, 1,
             "The cached share of a prompt from which a worker is warm");
    p.number("max_penalty_s", max_penalty_s, 0, 1e6, "The most that a request waits longer for a warm worker");
    p.number("prefill_tokens_per_s", prefill_tokens_per_s, 1, 1e9, "Turns a backlog into that wait");
  }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    const auto backlog = [&](std::uint32_t i) { return static_cast<double>(context.worker(i).queued_tokens); };
    const auto load = [&](std::uint32_t i) { return backlog(i) + context.uncached_tokens(i); };
    const auto is_cold = [&](std::uint32_t i) {
      return context.prefix().cached_tokens[i] < affinity_threshold * context.request().prompt_tokens;
    };
    const std::uint32_t warm = context.lowest([&](std::uint32_t i) { return std::pair(is_cold(i), load(i)); });
    const bool is_too_busy = backlog(warm) - backlog(context.lowest(backlog)) > max_penalty_s * prefill_tokens_per_s;
    return kvr::place(is_too_busy ? context.lowest(load) : warm);
  }
};

}  // namespace

KVR_STRATEGY(WarmFirst, "warm_first",
             "The least loaded of the workers that have most of the prompt, in the style of llm-d")
