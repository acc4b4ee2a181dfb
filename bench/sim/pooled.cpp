#include <algorithm>
#include <set>

#include "bench/sim/runs.hpp"

namespace kvroute::bench {
namespace {

// A second of waiting counts as a tenth of a second less work, so that long prompts get their turn.
constexpr double kAgeing = 0.1;

// One queue, the least uncached work first. A worker takes from it while it has less than a step's prefill to do.
// Documents go as text, since the pooled cache already gives every worker their KV.
class SharedQueue final : public Driver {
 public:
  SharedQueue(const Workload& workload, const Setting& setting, Cluster& cluster)
      : workload_(workload),
        setting_(setting),
        cluster_(cluster),
        loads_(setting.worker_count()),
        uncached_(workload.requests.size()) {}

  void arrive(std::size_t request, double now) override {
    const std::uint32_t length = workload_.prompt_tokens(workload_.requests[request]);
    const auto held = std::min<std::uint64_t>(cluster_.held_tokens(request, 0), length - 1);
    uncached_[request] = length - held;
    queue_.emplace(setting_.costs_of(loads_.size() - 1).work_s(static_cast<double>(held), length) + kAgeing * now,
                   request);
  }

  void first_token(std::size_t request, double /*now*/) override {
    load_of(request).waiting_tokens -= uncached_[request];
  }
  void finish(std::size_t request, double /*now*/) override {
    load_of(request).active_tokens -= cluster_.samples()[request].input_tokens;
  }
  void worker_failed(std::size_t worker) override { loads_[worker].dead = true; }

  void process_queue(double now) override {
    while (!queue_.empty()) {
      const auto worker = std::ranges::min_element(
          loads_, {}, [](const Load& each) { return std::tuple(each.dead, each.waiting_tokens, each.active_tokens); });
      if (worker->dead || static_cast<double>(worker->waiting_tokens) >= setting_.chunk_tokens) return;
      const std::size_t request = queue_.extract(queue_.begin()).value().second;
      cluster_.dispatch(
          request, {static_cast<std::size_t>(worker - loads_.begin()), workload_.requests[request].documents}, now);
      worker->waiting_tokens += uncached_[request];
      worker->active_tokens += cluster_.samples()[request].input_tokens;
    }
  }

 private:
  struct Load {
    bool dead = false;
    std::uint64_t waiting_tokens = 0, active_tokens = 0;
  };

  Load& load_of(std::size_t request) { return loads_[*cluster_.samples()[request].worker]; }

  const Workload& workload_;
  const Setting& setting_;
  Cluster& cluster_;
  std::vector<Load> loads_;
  std::vector<std::uint64_t> uncached_;
  std::set<std::pair<double, std::size_t>> queue_;
};

}  // namespace

Summary run_pooled(const Workload& workload, const Setting& setting, Cluster::Caches caches) {
  Cluster cluster(workload, setting, caches, 0);
  SharedQueue queue(workload, setting, cluster);
  cluster.run(queue);
  return cluster.summary();
}

}  // namespace kvroute::bench
