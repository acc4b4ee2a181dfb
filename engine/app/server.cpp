#include "engine/app/server.hpp"

#include <future>
#include <random>

#include "base/random_hex.hpp"
#include "engine/app/learned_file.hpp"
#include "engine/app/reloader.hpp"
#include "engine/app/usage_file.hpp"
#include "engine/cacheroute/knowledge_routes.hpp"
#include "engine/cacheroute/node_routes.hpp"
#include "engine/cacheroute/proxy_flow.hpp"
#include "engine/control_plane/routes.hpp"
#include "engine/data_plane/data_plane.hpp"
#include "engine/dispatch/watchdog.hpp"
#include "engine/kv_events/subscriber.hpp"
#include "engine/membership/state_file.hpp"
#include "engine/picker/picker.hpp"
#include "engine/pipeline/open_transactions.hpp"
#include "engine/probes/prober.hpp"

namespace kvroute {
namespace {

using Priority = io::WorkPool::Priority;

RouterSettings router_settings(const Config& config, std::string_view name, CallMonitor& monitor) {
  RouterSettings settings = config.router_settings();
  settings.seed = std::random_device()();
  settings.id = hash64(name);
  settings.log = log::write;
  settings.stopwatch = io::now;
  settings.monitor = &monitor;
  return settings;
}

io::Task<> reload_unasked(Reloader& reloader) { co_await reloader.reload(); }

// Each client needs a descriptor and another for its worker. The rest is kept back for probes, files and the control
// port, which must answer however many clients come.
struct ConnectionLimits {
  explicit ConnectionLimits(const Config& config) {
    const std::size_t descriptors = io::raise_file_limit();
    const std::size_t spare = descriptors - std::min(descriptors / 2, 32 + 4 * config.threads);
    data = std::min(config.limits.max_connections, spare / 8 * 3);
    control = std::min(kMaxWorkers + 4096, spare / 8);
    refused = std::min<std::size_t>(spare / 32, 1024);
    gateways = std::min<std::size_t>(spare / 16, 4096);
    if (data < config.limits.max_connections)
      log::warn("the limit of {} open files leaves room for {} clients; raise it with ulimit -n", descriptors, data);
  }
  std::size_t data, control, refused, gateways;
};

SearchSettings search_settings(const KnowledgeConfig& config) {
  SearchSettings settings;
  settings.breadth = config.search_breadth.value_or(settings.breadth);
  return settings;
}

// The port of the endpoint picker. It has a data plane of its own, so that no gateway leads to the control routes.
struct PickerPort {
  PickerPort(const Config& config, Services& services, const std::vector<io::Loop*>& loops, io::Tls& upstream_tls,
             std::atomic<std::size_t>& buffered_bytes, std::size_t max_connections, io::Tls* tls)
      : data_plane(services, loops, upstream_tls, nullptr),
        picker(config, data_plane, buffered_bytes),
        server(
            loops, config.picker->listen, picker,
            {max_connections, config.limits.max_connections, config.timeouts.keep_alive, config.timeouts.send, tls}) {}

  DataPlane data_plane;
  picker::Picker picker;
  grpc::Server server;
};

}  // namespace

std::unique_ptr<io::Tls> tls_of_picker(const Config& config) {
  if (!config.picker || config.picker->tls.cert_file.empty()) return nullptr;
  const TlsConfig& tls = config.picker->tls;
  return std::make_unique<io::Tls>(io::Tls::Role::http2_server,
                                   io::Tls::Files{tls.cert_file, tls.key_file, tls.ca_file, "picker.tls"});
}

// In order of dependency. The threads stop first, in the destructor, so that no task outlives what it uses.
struct Server::Parts {
  Parts(Config settings, std::function<Config()> read) : config(std::move(settings)), read_again(std::move(read)) {
    read_certificates();
    if (config.picker) {
      picker_port.emplace(config, services, data_threads.loops(), upstream_tls, data_server.buffered_bytes(),
                          connection_limits.gateways, picker_tls.get());
    }
    add_strategy_routes(control_plane, dispatcher, reloader);
    add_worker_routes(control_plane, orders, membership);
    add_dashboard_routes(control_plane, monitor, requests);
    add_request_routes(control_plane, requests);
    add_status_routes(control_plane, dispatcher, counters, monitor);
    add_usage_routes(control_plane, accounts, live, dispatcher);
    add_gate_routes(control_plane, dispatcher, live, histories);
    for (const auto add : {add_instance_routes, add_proxy_routes, add_kdn_routes, add_report_routes})
      add(control_plane, registrations);
    knowledge_routes.add_to(control_plane);
    if (!config.cluster.etcd.empty())
      shared_registry.emplace(config, hello.router, registrations, orders, counters, control_loop);
    if (config.cluster.given)
      add_cluster_routes(control_plane, feed, peers, peer_finder, shared_registry ? &*shared_registry : nullptr);
  }
  ~Parts() { stop_threads(); }

  void stop_threads() {
    data_threads.stop();
    control_thread.stop();
    event_thread.stop();
  }

  void on_data_threads(const std::function<void()>& work) const {
    for (io::Loop* loop : data_threads.loops()) loop->post(work);
  }

  void read_certificates() {
    if (!config.tls.cert_file.empty()) own_tls.reload();
    if (!config.tls.ca_file.empty()) upstream_tls.reload();
    if (picker_tls) picker_tls->reload();
  }

  Config read_for_reload() {
    Config fresh = read_again();
    read_certificates();
    return fresh;
  }

  http::ServerSettings data_settings() {
    return {connection_limits.data,   config.limits.max_buffered_bytes,
            config.timeouts.request,  config.timeouts.keep_alive,
            config.timeouts.send,     config.tls.cert_file.empty() ? nullptr : &own_tls,
            connection_limits.refused};
  }

  io::Task<std::string> commit_state() {
    co_await state_file.commit();
    co_return state_file.problem();
  }

  static io::Task<> report_end(io::Task<> task, std::promise<void> ended) {
    try {
      co_await task;
      ended.set_value();
    } catch (...) {
      ended.set_exception(std::current_exception());
    }
  }

  std::future<void> on_control_loop(std::function<io::Task<>()> work) {
    const auto ended = std::make_shared<std::promise<void>>();
    std::future<void> future = ended->get_future();
    control_loop.post(
        [this, work = std::move(work), ended] { control_loop.spawn(report_end(work(), std::move(*ended))); });
    return future;
  }

  io::Task<> hand_over() {
    co_await feed.flush();
    co_await state_file.commit();
  }

  io::Task<> start() {
    io::give_way_on_wakeups();  // It reads snapshots by the megabyte.
    membership.apply(config);
    state_file.restore();
    sweeper.start("the sweep of expired nodes", registrations.sweep_interval(), [this] {
      registrations.sweep();
      orders.sweep();
      control_loop.spawn(state_file.commit());
    });
    discovery.apply(config);
    reloader.watch_keys();
    const Url control = control_server.address();
    if (shared_registry) co_await shared_registry->start(control);
    const std::function<bool()> discovered = [this] { return discovery.has_tried_all(); };
    co_await control_loop.wait_for(discovered, io::now() + std::chrono::seconds(3));
    membership.started();
    co_await membership.first_probes();
    learned_file.restore_estimates();
    // Routers that start together ask each other, and one may find its own address among its peers.
    dispatcher.with([](Router& core, Time) { core.set_closed(true); });
    feed.start();
    tracer.start();
    monitoring.start("the monitor", Monitor::kInterval, [this] {
      traffic.end_survey();
      monitor.tick();
      on_data_threads([this] { survey_open_streams(traffic); });
    });
    control_server.start();
    if (config.cluster.given) co_await peer_finder.start();
    learned_file.restore_prefixes();
    learned_file.file().keep_saving();
    usage_file.file().keep_saving();
    dispatcher.with([](Router& core, Time) { core.set_closed(false); });
    data_server.start();
    if (picker_port) picker_port->server.start();
  }

  const Config config;  // As at start-up.
  LiveConfig live{config};
  const ConnectionLimits connection_limits{config};
  std::function<Config()> read_again;
  io::Tls own_tls{io::Tls::Role::server, {config.tls.cert_file, config.tls.key_file}};
  io::Tls upstream_tls{io::Tls::Role::client, {.authority = config.tls.ca_file}};
  const std::unique_ptr<io::Tls> picker_tls = tls_of_picker(config);
  Watchdog watchdog{config.plugins.watchdog};
  const KnowledgeConfig& knowledge = config.knowledge;
  const Catalog catalog{config.plugin_dirs};
  const Batch::Hello hello{random_hex(16), config.block_bytes};
  Dispatcher dispatcher{catalog, router_settings(config, hello.router, watchdog.monitor())};
  Counters counters;
  ResponseHistories histories;
  Accounts accounts{
      .usage{(hash64(hello.router) >> 12U) + 1, io::unix_seconds()}};  // A number that any reader of JSON keeps.
  Traffic traffic;
  RequestHistory requests;
  Monitor monitor{dispatcher, live,
                  counters,   accounts,
                  traffic,    [this] { return !state_file.problem().empty() || usage_file.file().is_failing(); }};
  std::unique_ptr<Recorder> recorder =
      config.record_file.empty() ? nullptr : std::make_unique<Recorder>(config.record_file, counters);
  VectorStore vectors{search_settings(knowledge)};

  io::LoopThreads data_threads{config.threads};
  io::LoopThreads control_thread{1};
  io::Loop& control_loop = *control_thread.loops().front();
  io::WorkPool request_pool{std::max<std::size_t>(config.threads, 2), Priority::normal};
  io::BulkWork bulk{control_loop};
  io::WorkPool vector_writer{1, Priority::background};
  io::WorkPool file_writer{1, Priority::normal};

  io::WorkPool loader{1, Priority::normal};
  io::LoopThreads event_thread{1};
  Subscriber subscriber{dispatcher, *event_thread.loops().front(), config.max_event_blocks};

  http::Client control_client{control_loop, config.timeouts.connect, &upstream_tls};
  Tracer tracer{live, counters, control_client};
  io::Periodic monitoring{control_loop};
  Prober prober{
      dispatcher, control_client, config.probes,
      [this](WorkerHandle worker, Time since) { on_data_threads([=] { leave_frozen_worker(worker, since); }); },
      std::bind_front(&Subscriber::follow, &subscriber)};
  VectorSync vector_sync{vectors, control_client, vector_writer, knowledge.timeout};
  Refresher refresher{dispatcher, control_client, bulk, knowledge, knowledge.embeddings ? &vector_sync : nullptr};
  Membership membership{dispatcher, prober, refresher, control_loop};
  Discovery discovery{membership, counters, control_loop};
  Reloader reloader{
      live, [this] { return read_for_reload(); }, dispatcher, membership, discovery, counters, control_loop, loader};
  Registrations registrations{config.registry, membership};
  io::Periodic sweeper{control_loop};
  Orders orders{membership, live};
  StateFile state_file{config.registry.state_file, registrations, orders, control_loop, file_writer};
  UsageFile usage_file{config.registry.state_file, accounts, control_loop};
  LearnedFile learned_file{config.registry.state_file, config.block_bytes, dispatcher, control_loop};
  KnowledgeRoutes knowledge_routes{dispatcher,     registrations, refresher,        vectors,
                                   control_client, bulk,          knowledge.timeout};
  ControlPlane control_plane{control_loop, config.control, [this] { return commit_state(); }};

  std::optional<SharedRegistry> shared_registry;
  Feed feed{hello, dispatcher, accounts, control_loop};
  Peers peers{hello, config.control, dispatcher, accounts, counters, control_client};
  PeerFinder peer_finder{config.cluster.peers,
                         [this] { return shared_registry ? shared_registry->routers() : std::vector<Url>(); }, peers,
                         control_loop};

  TextSource texts{dispatcher, request_pool, knowledge, std::max<std::size_t>(config.limits.max_body_bytes, 64 << 20)};
  KvLoader kv{dispatcher, counters, knowledge.inject_timeout.value_or(knowledge.timeout)};
  Retriever retriever{dispatcher, vectors, request_pool, knowledge, counters};
  Services services{live,
                    dispatcher,
                    texts,
                    kv,
                    retriever,
                    request_pool,
                    counters,
                    histories,
                    accounts,
                    traffic,
                    requests,
                    tracer,
                    proxy_flow,
                    recorder.get(),
                    [this](WorkerHandle worker) { control_loop.post([this, worker] { prober.measure_soon(worker); }); },
                    [this](const std::function<void()>& work) { on_data_threads(work); }};
  DataPlane data_plane{services, data_threads.loops(), upstream_tls,
                       config.control.debug_on_data_port ? &control_plane : nullptr};
  http::Server data_server{data_threads.loops(), config.listen, data_plane, data_settings()};
  std::optional<PickerPort> picker_port;
  http::Server control_server{control_thread.loops(),
                              config.control.listen,
                              control_plane,
                              {.max_connections = connection_limits.control,
                               .max_buffered_bytes = 256 << 20,
                               .max_refused = connection_limits.refused,
                               .closes_idle = true}};
};

Server::Server(Config config, std::function<Config()> read_again)
    : parts_(std::make_unique<Parts>(std::move(config), std::move(read_again))) {
  std::future<void> running = parts_->on_control_loop([this] { return parts_->start(); });
  parts_->data_threads.start("kvr-io");
  parts_->event_thread.start("kvr-events");
  parts_->control_thread.start("kvr-control");
  running.get();
}

Server::~Server() = default;

Url Server::data_address() const {
  Url address = parts_->data_server.address();
  address.tls = !parts_->config.tls.cert_file.empty();
  return address;
}
Url Server::control_address() const { return parts_->control_server.address(); }

std::optional<Url> Server::picker_address() const {
  return parts_->picker_port ? std::optional(parts_->picker_port->server.address()) : std::nullopt;
}

std::size_t Server::requests_in_flight() const {
  const std::optional<PickerPort>& port = parts_->picker_port;
  return parts_->data_server.requests_in_flight() + (port ? port->server.streams_in_flight() : 0);
}

bool Server::is_drained() const {
  return requests_in_flight() == 0 && !(parts_->picker_port && parts_->picker_port->server.has_connections());
}

void Server::reload() {
  parts_->control_loop.post([&parts = *parts_] { parts.control_loop.spawn(reload_unasked(parts.reloader)); });
}

void Server::watch(std::string path, std::string content) {
  parts_->control_loop.post([&parts = *parts_, path = std::move(path), content = std::move(content)] {
    parts.reloader.watch(path, content);
  });
}

void Server::announce_stop() {
  parts_->data_server.stop_keeping_connections();
  if (parts_->picker_port) parts_->picker_port->picker.announce_stop();
  parts_->dispatcher.with([](Router& router, Time) { router.set_closed(true); });
}

void Server::drain() {
  parts_->data_server.drain();
  if (parts_->picker_port) parts_->picker_port->server.drain();
  parts_->dispatcher.with([](Router& router, Time now) { router.stop_queue(now); });
}

void Server::stop() {
  parts_->on_control_loop([this] { return parts_->hand_over(); }).wait_for(std::chrono::seconds(3));
  parts_->stop_threads();
  parts_->usage_file.file().save_last();
  parts_->learned_file.file().save_last();
}

void Server::cut_off() { parts_->on_data_threads(cut_off_open_transactions); }
Timeouts Server::timeouts() const { return parts_->live.get()->timeouts; }

}  // namespace kvroute
