// The routing core under the default strategy, on prompts of 48 KB that are new but for a shared first tenth.
// bench/studies/overhead.py takes the counters' names as the titles of its rows.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <queue>

#include "base/files.hpp"
#include "base/heap.hpp"
#include "engine/admission/router.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBytes = 48'000;

// Workers that prefill one request after another, in the time that the cost model says, on a clock of their own.
class Rig {
 public:
  Rig(std::size_t workers, std::uint64_t cache_tokens, std::size_t held = 0, std::size_t bytes = kBytes,
      std::size_t shortlist_above = RouterSettings().shortlist_above, StrategyChoice strategy = {},
      std::vector<std::string> plugin_dirs = {})
      : router_(Catalog(std::move(plugin_dirs)),
                {.strategy = std::move(strategy), .queue = {.max_wait = 1h}, .shortlist_above = shortlist_above}),
        held_(held),
        bytes_(bytes),
        free_at_(workers) {
    for (std::size_t i = 0; i < workers; ++i) {
      WorkerSpec spec{.id = fmt::format("w{}", i), .models = {"m"}, .cache_tokens = cache_tokens};
      spec.labels = {{"tier", i % 8 == 0 ? "fast" : "usual"}, {"zone", i % 2 == 0 ? "east" : "west"}};
      router_.put(std::move(spec));
    }
    // Until the caches are full, so that each request evicts.
    run(2 * workers * cache_tokens / (bytes / 4));
  }

  // Microseconds in the router for each of `count` requests: to place it, and for all its events.
  struct Cost {
    double decision_us = 0, whole_us = 0;
  };

  Cost run(std::size_t count) {
    routing_ = other_ = {};
    const std::size_t before = placed_;
    for (; placed_ < before + count; dispatch()) step();
    const auto each = [&](Duration total) { return 1e6 * to_seconds(total) / static_cast<double>(placed_ - before); };
    return {each(routing_), each(routing_ + other_)};
  }

  double blocks() const {
    double tokens = 0;
    for (const Worker* worker : router_.registry().workers().all())
      tokens += static_cast<double>(router_.registry().prefixes().use(*worker).cached_tokens);
    return tokens / 64;
  }

 private:
  struct Event {
    Time at;
    BookingId booking;
    bool is_end;
    bool operator<(const Event& other) const { return at > other.at; }
  };

  template <class Work>
  void timed(Duration& total, Work work) {
    const Time start = std::chrono::steady_clock::now();
    work();
    router_.process_queue(now_);
    total += std::chrono::steady_clock::now() - start;
  }

  Duration prefill() const { return from_seconds(CostModel().prefill_s(bytes_ / 40.0, bytes_ / 4.0, 0)); }

  // Either the queue is kept at its length, or requests come at half of what the fleet can take.
  void step() {
    const Time event_at = events_.empty() ? kNever : events_.top().at;
    if (held_ != 0) next_arrival_ = router_.held() < held_ ? now_ : kNever;
    now_ = std::max(now_, std::min({event_at, next_arrival_, router_.next_wake()}));
    if (next_arrival_ <= now_) return arrive();
    if (event_at > now_) return timed(other_, [] {});
    const Event event = events_.top();
    events_.pop();
    timed(other_, [&] {
      event.is_end ? router_.finish(event.booking, Outcome::ok, now_) : router_.first_token(event.booking, now_);
    });
  }

  void arrive() {
    next_arrival_ = now_ + 2 * prefill() / static_cast<std::int64_t>(free_at_.size());
    const std::uint64_t serial = ++arrived_;
    Request& request = waiting_[serial] = {.model = "m", .prompt = {.size = bytes_}, .streamed = true};
    request.header = [serial](std::string_view) { return serial % 2 == 0 ? "east" : "west"; };
    for (std::size_t i = 0; i * 256 < bytes_; ++i)
      request.prompt.blocks.push_back(mix(i < bytes_ / 2560 ? 0 : mix(0, serial), i));
    const OnRouted deliver = [this, serial](const Routed& routed) {
      if (const auto* plan = std::get_if<Plan>(&routed))
        delivered_.push_back({serial, plan->last().booking, plan->last().handle.slot});
    };
    timed(routing_, [&] { deliver(router_.route(request, now_, deliver)); });
  }

  void dispatch() {
    for (const auto [serial, booking, slot] : delivered_) {
      free_at_[slot] = std::max(free_at_[slot], now_) + prefill();
      events_.push({free_at_[slot], booking, false});
      events_.push({free_at_[slot] + 1s, booking, true});
      waiting_.erase(serial);
      ++placed_;
    }
    delivered_.clear();
  }

  struct Delivered {
    std::uint64_t serial;
    BookingId booking;
    std::uint32_t slot;
  };

  Router router_;
  std::size_t held_, bytes_;
  std::vector<Time> free_at_;
  Time now_{1h}, next_arrival_;
  std::priority_queue<Event> events_;
  std::map<std::uint64_t, Request> waiting_;
  std::vector<Delivered> delivered_;
  std::size_t arrived_ = 0, placed_ = 0;
  Duration routing_{}, other_{};
};

// The rigs take turns, so that the machine's mood touches all alike.
void routing_decisions(benchmark::State& state) {
  static std::array rigs = {Rig(64, kDefaultCacheTokens),       Rig(1024, kDefaultCacheTokens),
                            Rig(640, kDefaultCacheTokens),      Rig(64, 10 * kDefaultCacheTokens),
                            Rig(64, kDefaultCacheTokens, 1000), Rig(1024, kDefaultCacheTokens, 0, kBytes, kMaxWorkers)};
  std::array<Rig::Cost, rigs.size()> sums;
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < rigs.size(); ++i) {
      const Rig::Cost cost = rigs.at(i).run(1000);
      sums.at(i) = {sums.at(i).decision_us + cost.decision_us, sums.at(i).whole_us + cost.whole_us};
    }
  }
  const auto& [usual, large, tenfold_fleet, tenfold_index, queued, large_whole] = sums;
  state.counters["Decision on 1,024 workers with no shortlist, over 64"] = large_whole.decision_us / usual.decision_us;
  state.counters["Decision on 64 workers, µs"] = {usual.decision_us, benchmark::Counter::kAvgIterations};

  state.counters["Decision on 1,024 workers, over 64"] = large.decision_us / usual.decision_us;

  state.counters["Decision on 640 workers, over 64"] = tenfold_fleet.decision_us / usual.decision_us;
  state.counters["Decision with ten times the index, over the usual"] = tenfold_index.decision_us / usual.decision_us;
  state.counters["Time per request placed with 1,000 held, over none"] = queued.whole_us / usual.decision_us;
}
BENCHMARK(routing_decisions);

// Both stages read a label of every worker. The filter rules none out, since that would make the strategy's work less.
void routing_stages(benchmark::State& state) {
  const StrategyChoice staged{.with = {{"reserve", R"({"idle_below": 1000})"}, {"prefer"}}};
  static std::array rigs = {Rig(64, kDefaultCacheTokens),
                            Rig(64, kDefaultCacheTokens, 0, kBytes, RouterSettings().shortlist_above, staged)};
  std::array<double, rigs.size()> sums_us{};
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < rigs.size(); ++i) sums_us.at(i) += rigs.at(i).run(1000).decision_us;
  }
  state.counters["Decision on 64 workers with two stages, over none"] = sums_us[1] / sums_us[0];
}
BENCHMARK(routing_stages);

// The folder of lmetric's sources has the script, which hides the shipped plugin of that name.
void routing_scripts(benchmark::State& state) {
  const auto rig_of = [](const char* strategy, std::vector<std::string> folders) {
    return Rig(64, kDefaultCacheTokens, 0, kBytes, RouterSettings().shortlist_above, {strategy}, std::move(folders));
  };
  static std::array rigs = {rig_of("least_delay", {}), rig_of("lmetric", {}),
                            rig_of("lmetric", {install_prefix() + "/share/kvroute/plugins/lmetric"})};
  std::array<double, rigs.size()> sums_us{};
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < rigs.size(); ++i) sums_us.at(i) += rigs.at(i).run(1000).decision_us;
  }
  state.counters["Decision on 64 workers with lmetric in Lua, µs"] = {sums_us[2], benchmark::Counter::kAvgIterations};
  state.counters["Decision on 64 workers with lmetric in Lua, over least_delay"] = sums_us[2] / sums_us[0];
  state.counters["Decision on 64 workers with lmetric in Lua, over lmetric in C++"] = sums_us[2] / sums_us[1];
}
BENCHMARK(routing_scripts);

void routing_memory(benchmark::State& state) {
  const auto heap_and_blocks = [](std::size_t workers, std::uint64_t cache_tokens, std::size_t bytes) {
    const double before = heap_bytes();
    const Rig rig(workers, cache_tokens, 0, bytes);
    return std::pair(heap_bytes() - before, rig.blocks());
  };
  // Two sizes of cache tell the blocks from the tables that a worker has whatever it holds, such as TokenPositions.
  const auto measure = [&](const char* setting, std::size_t workers, std::size_t bytes) {
    const auto [heap, blocks] = heap_and_blocks(workers, kDefaultCacheTokens, bytes);
    const auto [more_heap, more_blocks] = heap_and_blocks(workers, 8 * kDefaultCacheTokens, bytes);
    const double per_block = (more_heap - heap) / (more_blocks - blocks);
    state.counters[fmt::format("Bytes per block, {}", setting)] = per_block;
    return (heap - per_block * blocks) / static_cast<double>(workers);
  };
  while (state.KeepRunning()) {
    state.counters["KB per worker beside its blocks"] = measure("48 KB prompts", 64, kBytes) / 1000;
    measure("1 KB prompts", 16, 1024);
  }
}
BENCHMARK(routing_memory)->Iterations(1);

}  // namespace
}  // namespace kvroute
