#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kvroute/costs.h"
#include "kvroute/strategy.hpp"

namespace least_delay {

// What loading KV would do for one worker: from a KDN, or from another worker.
struct KvLoad {
  std::uint32_t kdn = KVR_NONE;  // KVR_NONE if a prefill is quicker.
  double saved_share = 0;        // Of the prefill.
  double transfer_s = 0;         // Its wait for the link included.
  double link_s = 0;             // For how long it takes the link up.
  std::uint32_t source = KVR_NONE;
};

// Weighs loading KV from each KDN against computing it, and keeps count of the transfers that it has started.
class KvLinks {
 public:
  void parameters(kvr::Parameters& p) {
    p.number("kv_kib_per_token", kib_per_token_, 0, 1e6, "The size of stored KV; 0 for that of the worker's profile");
    p.number("link_mbps", default_mbps_, 0.001, 1e9, "The bandwidth of a link that states none");
  }

  void joined(std::uint32_t kind, const kvr_node& node) {
    if (kind != KVR_NODE_KDN) return;
    if (node.slot >= busy_until_s_.size()) busy_until_s_.resize(node.slot + 1);
    busy_until_s_[node.slot] = 0;
  }

  // The best load for each worker, from the KDNs that lack the least text.
  void plan(const kvr::Context& context, std::vector<KvLoad>& loads) const {
    loads.assign(context.worker_count(), {});
    if (context.kdn_count() == 0 || context.request().wants_kv == 0) return;
    const kvr_coverage& coverage = context.coverage();
    const std::uint32_t fewest_missing = *std::min_element(coverage.missing, coverage.missing + context.kdn_count());
    for (std::uint32_t k = 0; k < context.kdn_count(); ++k) {
      if (coverage.missing[k] != fewest_missing || coverage.kv_length[k] == 0 || context.kdn(k).overloaded != 0)
        continue;
      for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
        const KvLoad load = load_from(context, k, i);
        const auto gain_s = [&](const KvLoad& each) {
          return each.saved_share * context.prefix().prefill_s[i] - each.transfer_s;
        };
        if (load.kdn != KVR_NONE && gain_s(load) > gain_s(loads[i]) - (loads[i].kdn == KVR_NONE ? kSlackS : 0))
          loads[i] = load;
      }
    }
  }

  void book(const kvr::Context& context, const KvLoad& load) {
    if (load.kdn == KVR_NONE) return;
    double& until_s = busy_until_s_[context.kdn(load.kdn).node.slot];
    until_s = std::max(until_s, context.now_s()) + load.link_s;
  }

 private:
  // A worker may have less cached than we think, so a load that costs next to nothing is worth asking for.
  static constexpr double kSlackS = 0.005;

  double kv_bytes_per_token(const kvr::Context& context, std::uint32_t i) const {
    if (kib_per_token_ != 0) return 1024 * kib_per_token_;
    return context.extension<kvr_costs>(KVR_EXT_COSTS)->curve(context.handle(), i)->kv_bytes_per_token;
  }

  KvLoad load_from(const kvr::Context& context, std::uint32_t k, std::uint32_t i) const {
    const kvr_pairs& pairs = *context.pairs(k);
    if (pairs.kv_length[i] == 0 || context.worker(i).loads_kv == 0) return {};
    const double uncached = context.uncached_tokens(i);
    const double stored = static_cast<double>(pairs.kv_length[i]) * context.request().tokens_per_unit;
    const double tokens = std::clamp(stored - context.prefix().cached_tokens[i], 0.0, uncached);
    const double mbps = pairs.bandwidth_mbps[i] > 0 ? pairs.bandwidth_mbps[i] : default_mbps_;
    const double link_s = tokens * 8 * kv_bytes_per_token(context, i) / (mbps * 1e6);
    const kvr_kdn& kdn = context.kdn(k);
    const double queue_s = std::max({busy_until_s_[kdn.node.slot] - context.now_s(), kdn.network_queue_ms / 1e3, 0.0});
    const double latency_s = pairs.latency_ms[i] > 0 ? pairs.latency_ms[i] / 1e3 : 0;
    return {k, tokens / uncached, latency_s + link_s + (tokens > 0 ? queue_s : 0), link_s};
  }

  double kib_per_token_ = 0;
  double default_mbps_ = 100'000;
  std::vector<double> busy_until_s_;  // By the KDN's slot.
};

}  // namespace least_delay
