#include "engine/server/server.hpp"

#include <future>
#include <random>

#include "engine/control_plane/gate_routes.hpp"
#include "engine/control_plane/knowledge_routes.hpp"
#include "engine/control_plane/node_routes.hpp"
#include "engine/control_plane/state_file.hpp"
#include "engine/control_plane/status_routes.hpp"
#include "engine/data_plane/data_plane.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;
using Priority = io::WorkPool::Priority;

// How long the first requests wait for the workers' models and the KDNs' indexes. A node that hangs costs no more.
constexpr Duration kWarmUp = 1s;

RouterSettings router_settings(const Config& config) {
  return {.strategy = config.strategy,
          .seed = std::random_device()(),
          .log = log::write,
          .gate = config.gate,
          .queue = config.queue,
          .bytes_per_token = config.bytes_per_token};
}

SearchSettings search_settings(const KnowledgeConfig& config) {
  SearchSettings settings;
  settings.breadth = config.search_breadth.value_or(settings.breadth);
  return settings;
}

}  // namespace

// In order of dependency. The threads stop first, in the destructor, so that no task outlives what it uses.
struct Server::Parts {
  explicit Parts(Config settings) : config(std::move(settings)) {
    add_status_routes(control_plane, router, counters);
    add_gate_routes(control_plane, router, config);
    for (const auto add : {add_instance_routes, add_proxy_routes, add_kdn_routes, add_report_routes})
      add(control_plane, directory);
    knowledge_routes.add_to(control_plane);
  }
  ~Parts() {
    data_threads.stop();
    control_thread.stop();
  }

  DataPlane::Guest debug_routes() {
    if (!config.control.debug_on_data_port) return nullptr;
    return [this](http::Exchange& exchange) { return control_plane.handle_guest(exchange); };
  }

  io::Task<> start(std::promise<void> started) {
    io::give_way_on_wakeups();  // It reads snapshots by the megabyte.
    for (const WorkerSpec& spec : config.workers)
      prober.watch(router.with([&](Router& core, Time) { return core.put(spec).handle; }));
    for (const KdnSpec& spec : config.kdns)
      refresher.watch(router.with([&](Router& core, Time) { return core.put(spec).handle; }));
    state_file.restore();
    control_loop.spawn(directory.sweep(control_loop));
    const Time deadline = io::now() + kWarmUp;
    while (!(prober.settled() && refresher.settled()) && io::now() < deadline)
      co_await control_loop.sleep_until(io::now() + 2ms);
    data_server.start();
    control_server.start();
    started.set_value();
  }

  const Config config;
  const KnowledgeConfig& knowledge = config.knowledge;
  const Catalog catalog{config.plugin_dirs};
  SharedRouter router{catalog, router_settings(config)};
  Counters counters;
  VectorStore vectors{search_settings(knowledge)};

  io::LoopThreads data_threads{config.threads};
  io::LoopThreads control_thread{1};
  io::Loop& control_loop = *control_thread.loops().front();
  io::WorkPool request_pool{std::max<std::size_t>(config.threads, 2), Priority::normal};
  io::BulkWork bulk{control_loop};
  io::WorkPool vector_writer{1, Priority::background};
  io::WorkPool file_writer{1, Priority::normal};

  http::Client control_client{control_loop, config.timeouts.connect};
  Prober prober{router, control_client, config.health_interval, config.scrape_metrics};
  VectorSync vector_sync{vectors, control_client, vector_writer, knowledge.timeout};
  Refresher refresher{router, control_client, bulk, knowledge, knowledge.embeddings ? &vector_sync : nullptr};
  Directory directory{config.registry, router, prober, refresher};
  StateFile state_file{config.registry.state_file, directory, control_loop, file_writer};
  KnowledgeRoutes knowledge_routes{router, directory, refresher, vectors, control_client, bulk, knowledge.timeout};
  ControlPlane control_plane{control_loop, config.control, [this] { return state_file.commit(); }};

  TextSource texts{router, request_pool, knowledge, std::max<std::size_t>(config.max_body_bytes, 64 << 20)};
  KvLoader kv{router, counters, knowledge.inject_timeout.value_or(knowledge.timeout)};
  Retriever retriever{router, vectors, request_pool, knowledge, counters};
  DataPlane data_plane{
      {config, router, texts, kv, retriever, request_pool, counters}, data_threads.loops(), debug_routes()};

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
