// One whole decision by cacheroute.so (filter, look up, select, book, release) as the knowledge index grows.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <chrono>

#include "base/hash.hpp"
#include "engine/routing/router.hpp"

namespace kvroute {
namespace {

constexpr int kWorkers = 8;
constexpr int kKdns = 4;
constexpr int kIdsPerRequest = 3;
constexpr std::size_t kBatch = 256;

// Each KDN has all `items`, in an index of its own. Requests name random ones, so a large index is not in the cache.
class KnowledgeRig {
 public:
  explicit KnowledgeRig(std::uint64_t items)
      : items_(items), router_(Catalog({}), {.strategy = {"cacheroute"}}), requests_(kBatch) {
    for (int i = 0; i < kWorkers; ++i) router_.put(WorkerSpec{.id = fmt::format("w{}", i), .models = {"m"}});
    KnowledgeIndex index;
    for (std::uint64_t i = 0; i < items; ++i) index.put({.key = id(i).key, .length = 1000, .kv_ready = i % 2 == 0});
    for (int i = 0; i < kKdns; ++i) {
      const Kdn& kdn = router_.put(KdnSpec{.id = fmt::format("k{}", i)});
      router_.update(kdn.handle, update::Refreshed{kdn.spec->url, std::make_shared<KnowledgeIndex>(index)}, Time());
    }
  }

  // Nanoseconds per decision, over a batch of new requests.
  double time_batch() {
    for (Request& request : requests_) {
      request = {.model = "m"};
      for (int i = 0; i < kIdsPerRequest; ++i) request.knowledge.push_back(id(mix(1, ++draws_) % items_));
    }
    const auto start = std::chrono::steady_clock::now();
    for (const Request& request : requests_) {
      router_.finish(std::get<Plan>(router_.route(request, Time())).last().booking, Outcome::ok, Time());
    }
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kBatch;
  }

 private:
  static KnowledgeId id(std::uint64_t item) { return KnowledgeId(fmt::format("{:064x}", item)); }

  std::uint64_t items_;
  std::uint64_t draws_ = 0;
  Router router_;
  std::vector<Request> requests_;
};

// The two sizes take turns, so that the machine's mood touches both alike.
void cacheroute_by_index_size(benchmark::State& state) {
  static KnowledgeRig small(1'000);
  static KnowledgeRig large(1'000'000);
  double small_ns = 0;
  double large_ns = 0;
  while (state.KeepRunning()) {
    small_ns += small.time_batch();
    large_ns += large.time_batch();
  }
  state.counters["ns_at_1e3"] = {small_ns, benchmark::Counter::kAvgIterations};
  state.counters["ns_at_1e6"] = {large_ns, benchmark::Counter::kAvgIterations};
  state.counters["ratio"] = large_ns / small_ns;
}
BENCHMARK(cacheroute_by_index_size)->Repetitions(5)->ReportAggregatesOnly();

}  // namespace
}  // namespace kvroute
