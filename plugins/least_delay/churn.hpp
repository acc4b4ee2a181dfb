#pragma once

#include <algorithm>
#include <cmath>

#include "kvroute/strategy.hpp"
#include "sessions.hpp"

namespace least_delay {

// New content pushes old content out, which someone will compute again. So it should go to the cache that has lately
// been given least. A new conversation brings all its later turns along.
class Churn {
 public:
  void survey(const kvr::Context& context, const Sessions& sessions) {
    growth_ = sessions.growth();
    mean_ = 1e-12;
    double token_s = HUGE_VAL, idle = 0;
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      mean_ += turnover(context.worker(i), sessions) / context.worker_count();
      token_s = std::min(token_s, context.prefix().work_s[i] / context.uncached_tokens(i));
      idle += context.worker(i).inflight == 0 ? 1 : 0;
    }
    // A busy fleet spreads conversations by their load alone.
    growth_s_ = sessions.is_first_turn(context) ? growth_ * token_s * idle / context.worker_count() : 0;
  }

  double eviction_s(const kvr_worker& worker, const Sessions& sessions, double work_s) const {
    return (work_s + growth_s_) * std::min(turnover(worker, sessions) / mean_, 2.0);
  }
  // As the source of splits.
  double prefilled_tokens(const kvr_worker& worker) const { return prefilled_tokens_[worker]; }

  // Tokens are forgotten as fast as the fleet's caches turn over.
  void placed(const kvr::Context& context, const kvr_placement& placement) {
    double all_cache = 0;
    for (const kvr_worker* worker : context.workers()) all_cache += static_cast<double>(worker->cache_tokens);
    const double added = context.uncached_tokens(placement.worker);
    const double kept = std::exp(-added / all_cache);
    for (const kvr_worker* worker : context.workers()) new_tokens_[*worker] *= kept;
    new_tokens_[context.worker(placement.worker)] += added;
    if (const std::uint32_t source = placement.prefill_worker; source != KVR_NONE) {
      const kvr_sources& sources = context.sources();
      for (std::uint32_t s = 0; s < sources.count; ++s) prefilled_tokens_[*sources.workers[s]] *= kept;
      prefilled_tokens_[*sources.workers[source]] += context.request().prompt_tokens - sources.cached_tokens[source];
    }
  }

  void joined(std::uint32_t kind, const kvr_node& node) {
    new_tokens_.joined(kind, node);
    prefilled_tokens_.joined(kind, node);
  }

 private:
  double turnover(const kvr_worker& worker, const Sessions& sessions) const {
    return (new_tokens_[worker] + growth_ * sessions.started_on(worker)) / static_cast<double>(worker.cache_tokens);
  }

  kvr::PerWorker<double> new_tokens_, prefilled_tokens_;
  double growth_ = 0;    // The tokens that a new conversation brings in its later turns.
  double growth_s_ = 0;  // Their work, if the request in hand begins one.
  double mean_ = 0;
};

}  // namespace least_delay
