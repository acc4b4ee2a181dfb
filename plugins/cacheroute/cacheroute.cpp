// The CacheRoute Scheduler's policy, decision for decision.
//
// The KDN: has all the text, is not overloaded, has the most KV. The worker: is linked to that KDN, is within a window
// of the lightest load, has seen this knowledge most, then has the best link and the least load; ties take turns.
// One step is ours: KV counts only where the gate lets a worker use it, and such workers are preferred. Where no node
// has capabilities, that changes nothing.
// The order of each floating-point operation is part of the policy, since comparisons are exact.
//
// O(ids × (KDNs + affinity entries) + workers) per pick, whatever the size of the index. It knows knowledge ids and
// nothing of prompts, so it loses wherever requests share prefixes that are not knowledge.
#include <algorithm>
#include <numeric>
#include <tuple>

#include "affinity.hpp"
#include "kvroute/strategy.hpp"
#include "report.hpp"

namespace cacheroute {
namespace {

// What `select` found on its way, carried to `placed` in the decision's word. The upper half is the number of
// connectable workers.
enum Finding : std::uint64_t { kTie = 1, kLoadFiltered = 2, kAffinityHit = 4, kTopologyHit = 8 };
constexpr int kConnectableShift = 32;

struct Link {
  double bandwidth_mbps = 0;
  double latency_ms = 1e9;
};

Link link_of(const kvr_pairs* pairs, std::uint32_t worker) {
  Link link;
  if (pairs == nullptr) return link;
  if (!std::isnan(pairs->bandwidth_mbps[worker])) link.bandwidth_mbps = pairs->bandwidth_mbps[worker];
  if (!std::isnan(pairs->latency_ms[worker])) link.latency_ms = pairs->latency_ms[worker];
  return link;
}

double load_ratio(const kvr_worker& worker) {
  return worker.capacity == 0 ? 1.0 : static_cast<double>(worker.inflight) / worker.capacity;
}

class CacheRoute {
 public:
  void parameters(kvr::Parameters& p) {
    constexpr double kAny = 1e15;
    p.number("kdn_qps_overload_th", qps_threshold_, 0, kAny, "A KDN is overloaded from this QPS; 0 is off");
    p.integer("kdn_items_overload_th", items_threshold_, 0, kAny, "Likewise, from this many items");
    p.integer("kdn_pending_overload_th", pending_threshold_, 0, kAny, "Likewise, from this many pending transfers");
    p.integer("kdn_active_overload_th", active_threshold_, 0, kAny, "Likewise, from this many active transfers");
    p.number("kdn_queue_ms_overload_th", queue_ms_threshold_, 0, kAny, "Likewise, from this network queue time");
    p.number("proxy_load_ratio_delta", load_window_, 0, kAny, "Keep workers this close to the lowest load ratio");
    p.number("proxy_gpu_delta", gpu_window_, 0, kAny, "Keep workers this close to the lowest GPU use; 0 is off");
    p.integer("proxy_inflight_delta", unused_inflight_delta_, 0, kAny, "Accepted, with no effect");
    p.number("affinity_decay", decay_, 0, 1, "Each placement multiplies every affinity by this");
    p.integer("affinity_topk", top_k_, 0, kMaxAffinities, "Items remembered per worker; 0 is the maximum");
    p.flag("log_decision", log_decision_, "Log one line per placement");
  }

  kvr::Decision select(const kvr::Context& context) {
    const std::uint32_t kdn = choose_kdn(context);
    if (context.worker_count() == 0) return kvr::place(KVR_NONE, kdn);
    const kvr_pairs* pairs = context.pairs(kdn);
    wanted_.load(context.knowledge());

    kept_.resize(context.worker_count());
    std::iota(kept_.begin(), kept_.end(), 0U);
    keep_lowest([&](std::uint32_t i) { return link_of(pairs, i).bandwidth_mbps > 0 ? 0 : 1; });
    const std::uint64_t connectable = kept_.size();
    std::uint64_t word = connectable << kConnectableShift;

    keep_lowest([&](std::uint32_t i) { return load_ratio(context.worker(i)); }, load_window_);
    if (kept_.size() < connectable) word |= kLoadFiltered;
    if (gpu_window_ > 0) keep_lowest([&](std::uint32_t i) { return context.worker(i).gpu_util; }, gpu_window_);

    // After the load window, or the first worker of a rolling upgrade would get every request.
    if (pairs != nullptr && context.request().wants_kv != 0) {
      keep_lowest([&](std::uint32_t i) { return -static_cast<double>(pairs->kv_length[i]); });
    }
    if (keep_lowest([&](std::uint32_t i) { return -affinity(context.worker(i)).score(wanted_); }) < 0) {
      word |= kAffinityHit;
    }
    if (kdn != KVR_NONE && kept_.size() > 1) word |= kTopologyHit;

    keep_lowest([&](std::uint32_t i) { return -link_of(pairs, i).bandwidth_mbps; });
    keep_lowest([&](std::uint32_t i) { return link_of(pairs, i).latency_ms; });
    keep_lowest([&](std::uint32_t i) { return load_ratio(context.worker(i)); });
    keep_lowest([&](std::uint32_t i) { return context.worker(i).inflight; });
    keep_lowest([&](std::uint32_t i) { return context.worker(i).qps_1m; });
    keep_lowest([&](std::uint32_t i) { return context.worker(i).gpu_util; });
    if (kept_.size() > 1) word |= kTie;

    const auto turn = kept_.begin() + static_cast<std::ptrdiff_t>(cursor_ % kept_.size());
    std::ranges::nth_element(kept_, turn, {}, [&](std::uint32_t i) { return kvr::view(context.worker(i).node.id); });
    return kvr::place(*turn, kdn, word);
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    if ((placement.word & kTie) != 0) ++cursor_;
    for (const kvr_worker* worker : context.workers()) affinity(*worker).decay(decay_);
    wanted_.load(context.knowledge());
    affinity(context.worker(placement.worker)).credit(wanted_, top_k_ > 0 ? top_k_ : kMaxAffinities);
    record(context, placement);
    if (!log_decision_) return;
    std::string line = "worker=" + report_.chosen_worker;
    if (placement.kdn != KVR_NONE) line.append(" kdn=").append(kvr::view(context.kdn(placement.kdn).node.id));
    context.log(KVR_LOG_INFO, line.append(" knowledge_ids=").append(std::to_string(context.knowledge().count)));
  }

  void node_joined(std::uint32_t kind, const kvr_node& node) {
    if (kind == KVR_NODE_WORKER && node.slot >= affinities_.size()) affinities_.resize(node.slot + 1);
  }

  void node_left(std::uint32_t kind, const kvr_node& node) {
    if (kind == KVR_NODE_WORKER) affinities_[node.slot] = {};
  }

  std::string debug_json() const { return report_.json(); }

 private:
  static constexpr std::int64_t kMaxAffinities = 65536;

  Affinity& affinity(const kvr_worker& worker) { return affinities_[worker.node.slot]; }

  bool overloaded(const kvr_kdn& kdn) const {
    const auto reached = [](auto load, auto threshold) { return threshold > 0 && load >= threshold; };
    return kdn.overloaded != 0 || reached(kdn.qps_1m, qps_threshold_) || reached(kdn.items, items_threshold_) ||
           reached(kdn.pending_transfers, pending_threshold_) || reached(kdn.active_transfers, active_threshold_) ||
           reached(kdn.network_queue_ms, queue_ms_threshold_);
  }

  // The most KV of this KDN that any candidate may use.
  static std::uint64_t kv_cover(const kvr::Context& context, std::uint32_t kdn) {
    if (context.worker_count() == 0 || context.coverage().kv_length[kdn] == 0) return context.coverage().kv_length[kdn];
    return std::ranges::max(std::span(context.pairs(kdn)->kv_length, context.worker_count()));
  }

  std::uint32_t choose_kdn(const kvr::Context& context) const {
    if (context.kdn_count() == 0) return KVR_NONE;
    const std::uint32_t* missing = context.coverage().missing;
    const auto rank = [&](std::uint32_t i) {
      const kvr_kdn& kdn = context.kdn(i);
      return std::tuple(missing[i] > 0, overloaded(kdn), -static_cast<std::int64_t>(kv_cover(context, i)), missing[i],
                        kdn.qps_1m, kdn.items, kvr::view(kdn.node.id));
    };
    std::uint32_t best = 0;
    for (std::uint32_t i = 1; i < context.kdn_count(); ++i) {
      if (rank(i) < rank(best)) best = i;
    }
    return best;
  }

  // Keeps the workers whose value is at most the lowest plus `window`, and returns the lowest.
  template <class Value>
  double keep_lowest(Value value, double window = 0) {
    values_.clear();
    for (const std::uint32_t i : kept_) values_.push_back(static_cast<double>(value(i)));
    const double lowest = std::ranges::min(values_);
    std::size_t count = 0;
    for (std::size_t i = 0; i < kept_.size(); ++i) {
      if (!(values_[i] > lowest + window)) kept_[count++] = kept_[i];
    }
    kept_.resize(count);
    return lowest;
  }

  void record(const kvr::Context& context, const kvr_placement& placement) {
    const auto found = [&](Finding finding) { return (placement.word & finding) != 0 ? 1U : 0U; };
    ++report_.requests;
    report_.load_filtered += found(kLoadFiltered);
    report_.affinity_hits += found(kAffinityHit);
    report_.topology_hits += found(kTopologyHit);
    report_.connectable = static_cast<std::uint32_t>(placement.word >> kConnectableShift);
    report_.chosen_worker = kvr::view(context.worker(placement.worker).node.id);

    const kvr_knowledge& knowledge = context.knowledge();
    const kvr_pairs* pairs = context.pairs(placement.kdn);
    report_.workers.clear();
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      const kvr_worker& worker = context.worker(i);
      const Link link = link_of(pairs, i);
      report_.workers.push_back({std::string(kvr::view(worker.node.id)), worker.inflight, worker.capacity,
                                 load_ratio(worker), worker.qps_1m, worker.gpu_util, link.bandwidth_mbps,
                                 link.latency_ms, affinity(worker).score(wanted_)});
    }

    if (knowledge.count == 0 || placement.kdn == KVR_NONE) return;
    report_.chosen_kdn = kvr::view(context.kdn(placement.kdn).node.id);
    report_.kdns.clear();
    for (std::uint32_t i = 0; i < context.kdn_count(); ++i) {
      const kvr_kdn& kdn = context.kdn(i);
      report_.kdns.push_back({std::string(kvr::view(kdn.node.id)), overloaded(kdn), kv_cover(context, i),
                              context.coverage().missing[i], kdn.qps_1m, kdn.items});
      report_.kdns_overloaded += overloaded(kdn) ? 1 : 0;
    }
  }

  double qps_threshold_ = 0;
  std::int64_t items_threshold_ = 0;
  std::int64_t pending_threshold_ = 0;
  std::int64_t active_threshold_ = 0;
  double queue_ms_threshold_ = 0;
  double load_window_ = 0.1;
  double gpu_window_ = 0;
  std::int64_t unused_inflight_delta_ = 2;
  double decay_ = 0.9;
  std::int64_t top_k_ = 256;
  bool log_decision_ = true;

  std::uint64_t cursor_ = 0;
  Wanted wanted_;
  std::vector<Affinity> affinities_;  // By slot.
  Report report_;
  std::vector<std::uint32_t> kept_;  // Scratch, as is values_.
  std::vector<double> values_;
};

}  // namespace
}  // namespace cacheroute

KVR_STRATEGY(cacheroute::CacheRoute, "cacheroute", "CacheRoute's policy: knowledge coverage, links and affinity")
