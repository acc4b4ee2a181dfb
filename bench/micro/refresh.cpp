// A whole router over four KDNs of a million items each: the cost of a refresh, and what requests feel of it.
#include <benchmark/benchmark.h>
#include <pthread.h>

#include <nlohmann/json.hpp>

#include "base/heap.hpp"
#include "engine/app/server.hpp"
#include "engine/http/client.hpp"
#include "engine/http/server.hpp"
#include "engine/io/threads.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kItems = 1'000'000;
constexpr std::size_t kLargeKdns = 4;
constexpr int kRounds = 5;

// Stands for the KDNs and the worker. Its pages are made ahead, so that it takes little of the router's CPU.
class Nodes final : public http::Service {
 public:
  explicit Nodes(std::size_t page_size) : page_size_(page_size) {
    for (std::size_t offset = 0; offset <= kItems; offset += page_size) {
      std::string items;
      for (std::size_t i = offset; i < std::min(offset + page_size, kItems); ++i) {
        items += fmt::format(
            R"({}{{"kid":"{:064x}","length":1000,"kv_ready":1,"embed_dim":null,"kv_updated_at":1700000000,"kv_dumped_keys":4}})",
            i == offset ? "" : ",", i);
      }
      pages_.push_back(R"({"items":[)" + items + "]}");
    }
  }

  io::Task<> handle(http::Exchange& exchange) override {
    std::string_view body = R"({"items":[]})";
    if (exchange.head.path() == "/knowledge/snapshot")
      body = pages_.at(parse_json(exchange.body)["offset"].get<std::size_t>() / page_size_);
    exchange.begin(200, "OK", "", body.size());
    co_await exchange.send(body, true);
  }
  http::Response refusal(std::string_view /*path*/, unsigned status, std::string_view /*message*/) const override {
    return {status};
  }
  std::size_t max_body_bytes() const override { return 1 << 20; }

 private:
  std::size_t page_size_;
  std::vector<std::string> pages_;
};

double percentile(std::vector<double>& values, double share) {
  std::ranges::sort(values);
  return values.at(static_cast<std::size_t>(share * static_cast<double>(values.size())));
}

struct Driver {
  const Server& router;
  io::Loop loop;
  http::Client client{loop, 1s};
  bool refreshing = false;
  std::vector<double> idle_us, busy_us, refresh_s;

  io::Task<> post(Url url, std::string_view route, std::string_view body) {
    const http::Call call{.url = &url, .target = route, .body = body};
    const http::Fetched reply = co_await client.fetch(call, 1 << 20);
    if (!reply.ok()) fmt::print(stderr, "{} {}\n", route, reply.problem());
  }

  io::Task<> refresh() {
    refreshing = true;
    const Time start = io::now();
    co_await post(router.control_address(), "/admin/refresh_knowledge", "");
    refresh_s.push_back(to_seconds(io::now() - start));
    refreshing = false;
  }

  io::Task<> time_request(std::vector<double>& out) {
    const Time start = io::now();
    co_await post(router.data_address(), "/v1/completions", R"({"model":"m","prompt":"Hello"})");
    out.push_back(1e6 * to_seconds(io::now() - start));
    co_await loop.sleep_until(start + 1ms);
  }

  // Quiet spells and refreshes take turns, with as many requests in each.
  io::Task<> run() {
    co_await refresh();
    for (int round = 0; round < kRounds; ++round) {
      loop.spawn(refresh());
      while (refreshing) co_await time_request(busy_us);
      while (idle_us.size() < busy_us.size()) co_await time_request(idle_us);
    }
    loop.stop();
  }
};

void knowledge_refresh(benchmark::State& state) {
  log::set_level(log::Level::warn);
  const Url any_port{"127.0.0.1", 0};
  Config config{.listen = any_port, .control = {any_port}, .threads = 1, .knowledge = {.refresh = 1h, .timeout = 1min}};
  Nodes nodes(config.knowledge.page_size);
  io::LoopThreads threads(2);
  http::Server worker({threads.loops()[0]}, any_port, nodes);
  http::Server kdns({threads.loops()[1]}, any_port, nodes);
  worker.start();
  kdns.start();
  threads.loops()[1]->post([] {
    const sched_param none{};
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);  // Real KDNs are on other machines.
  });
  threads.start("nodes");
  config.workers.push_back({.id = "w", .url = worker.address(), .models = {"m"}});
  for (std::size_t i = 0; i < kLargeKdns; ++i) config.kdns.push_back({fmt::format("k{}", i), kdns.address()});

  while (state.KeepRunning()) {
    const double heap_before = heap_bytes();
    const Server router(config, [&] { return config; });
    Driver driver{router};
    driver.loop.spawn(driver.run());
    driver.loop.run();
    state.counters["refresh_s"] = percentile(driver.refresh_s, 0.5);
    state.counters["bytes_per_item"] = (heap_bytes() - heap_before) / (kItems * kLargeKdns);
    state.counters["idle_p99_us"] = percentile(driver.idle_us, 0.99);
    state.counters["refresh_p99_us"] = percentile(driver.busy_us, 0.99);
    state.counters["p99_ratio"] = percentile(driver.busy_us, 0.99) / percentile(driver.idle_us, 0.99);
  }
  threads.stop();
}
BENCHMARK(knowledge_refresh)->Iterations(1);

}  // namespace
}  // namespace kvroute
