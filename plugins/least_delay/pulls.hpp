#pragma once

#include <numeric>

#include "kv_links.hpp"

namespace least_delay {

// Finds each worker the pull that saves it the most time, where that is more than a KDN would.
class Pulls {
 public:
  void plan(const kvr::Context& context, std::vector<KvLoad>& loads) {
    const kvr_sources& sources = context.sources();
    if (sources.count == 0) return;
    warmest_.resize(sources.count);
    std::iota(warmest_.begin(), warmest_.end(), 0);
    std::ranges::sort(warmest_, std::greater(),
                      [&](std::uint32_t s) { return std::pair(sources.cached_tokens[s], s); });
    const kvr_prefix& prefix = context.prefix();
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      const auto gain_s = [&](const KvLoad& each) { return each.saved_share * prefix.prefill_s[i] - each.transfer_s; };
      std::uint32_t tried = 0;
      for (const std::uint32_t source : warmest_) {
        if (sources.cached_tokens[source] <= prefix.cached_tokens[i] || tried == kMostTried) break;
        const std::optional<kvr_transfer> pull = context.transfer(KVR_TRANSFER_PULL, source, i);
        if (!pull) continue;
        ++tried;
        const KvLoad load{KVR_NONE, 1 - pull->prefill_s / prefix.prefill_s[i], pull->wait_s + pull->seconds,
                          pull->seconds, source};
        if (gain_s(load) > gain_s(loads[i])) loads[i] = load;
      }
    }
  }

  void joined(std::uint32_t kind, const kvr_node& node) { arrives_at_s_.joined(kind, node); }
  void placed(const kvr::Context& context, const kvr_placement& placement) {
    share_ = placement.kv_source != KVR_NONE ? share_ + kPace * (1 - share_) : std::max(share_ * (1 - kPace), 1e-9);
    if (placement.kv_source == KVR_NONE) return;
    const kvr_transfer pull = context.transfer(KVR_TRANSFER_PULL, placement.kv_source, placement.worker).value();
    arrives_at_s_[context.worker(placement.worker)] = context.now_s() + pull.wait_s + pull.seconds;
  }

  // Then a conversation that has landed in a crowded cache can be moved for little.
  bool are_common() const { return share_ > 0.02; }

  // An engine queues a request only once its KV has come, so a prompt that is sent meanwhile gets ahead of it. This is
  // how long a prefill of `work_s` should be held back, which is no time if it would delay the other by less.
  double right_of_way_s(const kvr_worker& worker, double work_s, double now_s) const {
    const double left_s = arrives_at_s_[worker] - now_s;
    return left_s > 0 && work_s > 2 * left_s ? left_s : 0;
  }

 private:
  static constexpr double kPace = 0.005;
  static constexpr std::uint32_t kMostTried = 3;  // Of the warmest, since their links may be busy.

  double share_ = 0;  // Of the latest placements.
  kvr::PerWorker<double> arrives_at_s_;
  std::vector<std::uint32_t> warmest_;  // Scratch.
};

}  // namespace least_delay
