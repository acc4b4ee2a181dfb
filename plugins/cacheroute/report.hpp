// What the strategy saw at its last placement, in the shape of CacheRoute's `strategy_debug`.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "kvroute/strategy.hpp"

namespace cacheroute {

struct KdnRow {
  std::string id;
  bool overloaded;
  std::uint64_t kv_length;
  std::uint32_t missing;
  double qps_1m;
  std::int64_t items;
};

struct WorkerRow {
  std::string id;
  std::uint32_t inflight, capacity;
  double ratio, qps_1m, gpu_util, bandwidth_mbps, latency_ms, affinity;
};

struct Report {
  std::uint64_t requests = 0, kdns_overloaded = 0, topology_hits = 0, load_filtered = 0, affinity_hits = 0;
  std::vector<KdnRow> kdns;
  std::string chosen_kdn;
  std::vector<WorkerRow> workers;
  std::uint32_t connectable = 0;
  std::string chosen_worker;

  std::string json() const {
    Object out;
    if (!workers.empty()) {
      out.raw("proxy_candidates", list(workers))
          .add("connectable_proxy_count", connectable)
          .raw("chosen_proxy_id", kvr::quoted(chosen_worker));
    }
    if (!kdns.empty()) {
      std::size_t usable = 0;
      for (const KdnRow& kdn : kdns) usable += kdn.missing == 0 && !kdn.overloaded ? 1 : 0;
      out.raw("kdn_candidates", list(kdns))
          .add("usable_kdn_count", usable)
          .raw("chosen_kdn_id", kvr::quoted(chosen_kdn));
    }
    return out
        .raw("counters", Object()
                             .add("requests_total", requests)
                             .add("kdn_overload_filtered", kdns_overloaded)
                             .add("proxy_topology_hits", topology_hits)
                             .add("proxy_loadsafe_filtered", load_filtered)
                             .add("proxy_affinity_hits", affinity_hits)
                             .text())
        .text();
  }

 private:
  class Object {
   public:
    Object& raw(std::string_view key, std::string_view value) {
      members_.append(members_.empty() ? "" : ",").append(kvr::quoted(key)).append(":").append(value);
      return *this;
    }
    Object& add(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }
    Object& add(std::string_view key, std::integral auto value) { return raw(key, std::to_string(value)); }
    Object& add(std::string_view key, double value) {
      if (!std::isfinite(value)) return raw(key, "null");
      std::array<char, 32> digits{};
      const std::string number(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
      return raw(key, number.find_first_of(".e") == std::string::npos ? number + ".0" : number);
    }
    std::string text() const { return "{" + members_ + "}"; }

   private:
    std::string members_;
  };

  static std::string row(const KdnRow& kdn) {
    return Object()
        .raw("kdn_id", kvr::quoted(kdn.id))
        .add("text_full", kdn.missing == 0)
        .add("overloaded", kdn.overloaded)
        .add("kv_cover_len", kdn.kv_length)
        .add("missing_count", kdn.missing)
        .add("qps_1m", kdn.qps_1m)
        .add("items", kdn.items)
        .text();
  }

  static std::string row(const WorkerRow& worker) {
    return Object()
        .raw("proxy_id", kvr::quoted(worker.id))
        .add("inflight", worker.inflight)
        .add("max_inflight", worker.capacity)
        .add("load_ratio", worker.ratio)
        .add("qps_1m", worker.qps_1m)
        .add("gpu_util", worker.gpu_util)
        .raw("topology_link",
             Object().add("bandwidth_mbps", worker.bandwidth_mbps).add("latency_ms", worker.latency_ms).text())
        .add("affinity_score", worker.affinity)
        .text();
  }

  template <class Row>
  static std::string list(const std::vector<Row>& rows) {
    std::string out;
    for (const Row& each : rows) out.append(out.empty() ? "" : ",").append(row(each));
    return "[" + out + "]";
  }
};

}  // namespace cacheroute
