#include "engine/server/server.hpp"

#include <future>
#include <random>

#include "engine/control_plane/gate_routes.hpp"
#include "engine/control_plane/node_routes.hpp"
#include "engine/control_plane/status_routes.hpp"
#include "engine/data_plane/data_plane.hpp"
#include "engine/knowledge/refresher.hpp"
#include "engine/probes/prober.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// How long the first requests wait for the workers' models and the KDNs' indexes. A node that hangs costs no more.
constexpr Duration kWarmUp = 1s;
constexpr std::size_t kPoolThreads = 2;

RouterSettings router_settings(const Config& config) {
  return {.strategy = config.strategy, .seed = std::random_device()(), .log = log::write, .gate = config.gate};
}

}  // namespace

// In order of dependency. The threads stop first, in the destructor, so that no task outlives what it uses.
struct Server::Parts {
  explicit Parts(Config settings) : config(std::move(settings)) {
    add_status_routes(control_plane, router, counters);
    add_gate_routes(control_plane, router);
    add_instance_routes(control_plane, directory);
    add_kdn_routes(control_plane, directory);
  }
  ~Parts() {
    data_threads.stop();
    control_thread.stop();
  }

  io::Task<> start(std::promise<void> started) {
    for (const WorkerSpec& spec : config.workers) {
      prober.watch(router.with([&](Router& core, Time) { return core.put(spec).handle; }));
    }
    for (const KdnSpec& spec : config.kdns) {
      refresher.watch(router.with([&](Router& core, Time) { return core.put(spec).handle; }));
    }
    control_loop.spawn(directory.sweep(control_loop));
    const Time deadline = io::now() + kWarmUp;
    while (!(prober.settled() && refresher.settled()) && io::now() < deadline) {
      co_await control_loop.sleep_until(io::now() + 2ms);
    }
    data_server.start();
    control_server.start();
    started.set_value();
  }

  const Config config;
  const Catalog catalog{config.plugin_dirs};
  SharedRouter router{catalog, router_settings(config)};

  io::LoopThreads data_threads{config.threads};
  io::LoopThreads control_thread{1};
  io::Loop& control_loop = *control_thread.loops().front();
  io::WorkPool request_pool{kPoolThreads, io::WorkPool::Priority::normal};
  io::WorkPool background_pool{kPoolThreads, io::WorkPool::Priority::background};

  http::Client control_client{control_loop, config.timeouts.connect};
  Prober prober{router, control_client, config.health_interval};
  Refresher refresher{router, control_client, background_pool, config.knowledge};
  TextSource texts{router, request_pool, config.knowledge, std::max<std::size_t>(config.max_body_bytes, 64 << 20)};

  Counters counters;
  KvLoader kv{router, counters, config.knowledge.inject_timeout.value_or(config.knowledge.timeout)};
  Directory directory{config.registry, router, prober, refresher};

  ControlPlane control_plane{config.control};
  DataPlane data_plane{{config, router, texts, kv, request_pool}, data_threads.loops()};
  http::Server data_server{data_threads.loops(), config.listen, data_plane};
  http::Server control_server{control_thread.loops(), config.control.listen, control_plane};
};

Server::Server(Config config) : parts_(std::make_unique<Parts>(std::move(config))) {
  std::promise<void> started;
  const std::future<void> running = started.get_future();
  parts_->control_loop.post([&] { parts_->control_loop.spawn(parts_->start(std::move(started))); });
  parts_->data_threads.start("kvr-io");
  parts_->control_thread.start("kvr-control");
  running.wait();
}

Server::~Server() = default;

Url Server::data_address() const { return parts_->data_server.address(); }
Url Server::control_address() const { return parts_->control_server.address(); }
std::size_t Server::requests_in_flight() const { return parts_->data_server.requests_in_flight(); }

void Server::drain() {
  parts_->router.with([](Router& router, Time) { router.drain(); });
  parts_->data_server.drain();
}

}  // namespace kvroute
