// One whole decision by cacheroute.so (filter, look up, select, book, release) as the knowledge index grows.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <chrono>

#include "base/hash.hpp"
#include "engine/admission/router.hpp"

namespace kvroute {
namespace {

constexpr int kKdns = 4;
constexpr std::size_t kBatch = 256;

// Each KDN has all `items`, in an index of its own. Requests name random ones, so a large index is not in the cache.
class KnowledgeRig {
 public:
  explicit KnowledgeRig(std::uint64_t items, int workers = 8, int ids = 3, std::string parameters = "{}")
      : items_(items),
        ids_(ids),
        router_(Catalog({}), {.strategy = {"cacheroute", std::move(parameters)}}),
        requests_(kBatch) {
    for (int i = 0; i < workers; ++i) router_.put(WorkerSpec{.id = fmt::format("w{}", i), .models = {"m"}});
    KnowledgeIndex index;
    for (std::uint64_t i = 0; i < items; ++i) index.put({.key = id(i).key, .length = 1000, .kv_ready = i % 2 == 0});
    for (int i = 0; i < kKdns; ++i) {
      const Kdn& kdn = router_.put(KdnSpec{.id = fmt::format("k{}", i)});
      router_.update(kdn.handle, update::Refreshed{kdn.spec->url, std::make_shared<KnowledgeIndex>(index)}, Time());
    }
    // Each worker is sent some knowledge, or one would gain all the affinity.
    for (const Worker* worker : router_.registry().workers().all()) {
      Request request = next_request();
      for (const Worker* other : router_.registry().workers().all()) {
        if (other != worker) request.failed_workers.push_back(other->handle);
      }
      serve(request);
    }
  }

  // Nanoseconds per decision, over a batch of new requests.
  double time_batch() {
    for (Request& request : requests_) request = next_request();
    const auto start = std::chrono::steady_clock::now();
    for (const Request& request : requests_) serve(request);
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kBatch;
  }

 private:
  Request next_request() {
    Request request{.model = "m"};
    for (int i = 0; i < ids_; ++i) request.knowledge.push_back(id(mix(1, ++draws_) % items_));
    return request;
  }
  void serve(const Request& request) {
    router_.finish(std::get<Plan>(router_.route(request, Time())).last().booking, Outcome::ok, Time());
  }
  static KnowledgeId id(std::uint64_t item) { return KnowledgeId(fmt::format("{:064x}", item)); }

  std::uint64_t items_;
  int ids_;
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

// Nothing decays and few ids recur, so every worker's affinities are full.
void cacheroute_by_ids(benchmark::State& state) {
  static KnowledgeRig few(100'000, 64, 32, R"({"affinity_decay": 1})");
  static KnowledgeRig many(100'000, 64, 1024, R"({"affinity_decay": 1})");
  double few_ns = 0;
  double many_ns = 0;
  while (state.KeepRunning()) {
    few_ns += few.time_batch();
    many_ns += many.time_batch();
  }
  state.counters["ns_at_1024"] = {many_ns, benchmark::Counter::kAvgIterations};
  state.counters["over_32"] = many_ns / few_ns;
}
BENCHMARK(cacheroute_by_ids)->Repetitions(5)->ReportAggregatesOnly();

}  // namespace
}  // namespace kvroute
