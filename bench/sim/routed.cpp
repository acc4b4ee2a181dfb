#include "base/text.hpp"
#include "bench/model/capabilities.hpp"
#include "bench/sim/event_links.hpp"
#include "bench/sim/plugin_notes.hpp"
#include "bench/sim/runs.hpp"
#include "engine/protocol/api_error.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute::bench {
namespace {

Time at(double seconds) { return Time(from_seconds(seconds)); }

KvIdentity identity(bool incompatible) {
  Validator validator;
  return KvIdentity(Capabilities::read(parse_json(simulated_capabilities(incompatible)), validator));
}

// Plays the server's part between the cluster and the routing core.
class RouterDriver final : public Driver {
 public:
  RouterDriver(const Workload& workload, const Setting& setting, Cluster& cluster, Replicas& replicas,
               std::uint64_t seed)
      : senders(workload, setting),
        workload_(workload),
        setting_(setting),
        cluster_(cluster),
        replicas_(replicas),
        events_(setting, replicas, seed) {
    for (std::size_t kdn = 0; kdn < kKdnCount && !workload.documents.empty(); ++kdn) add_kdn(kdn);
    for (std::size_t worker = 0; worker < setting.worker_count(); ++worker) add_worker(worker);
  }

  void arrive(std::size_t index, double now) override {
    const TraceRequest& asked = cluster_.request(index);
    bookings_.resize(cluster_.samples().size());
    requests_.resize(bookings_.size());
    Request& request = requests_[index];
    request = {.prompt = {.blocks = asked.blocks,
                          .size = asked.input_tokens,
                          .block_size = workload_.block_tokens,
                          .in_tokens = true},
               .session = asked.session == 0 ? "" : std::to_string(asked.session),
               .streamed = is_streamed(index),
               .max_tokens = asked.output_tokens};
    senders.describe(asked, index, request);
    for (const std::uint32_t document : asked.documents) request.knowledge.emplace_back(document_id(document));
    const OnRouted deliver = [this, index](Routed routed) {
      if (auto* plan = std::get_if<Plan>(&routed)) placed_.emplace_back(index, std::move(*plan));
      if (const auto* refusal = std::get_if<Refusal>(&routed)) refused_.emplace_back(index, *refusal);
    };
    timed([&] { deliver(router_of(index).route(request, at(now), deliver)); });
  }

  void first_token(std::size_t index, double now) override {
    if (is_streamed(index)) router_of(index).first_token(bookings_[index], at(now));
  }

  void finish(std::size_t index, double now) override {
    const Sample& sample = cluster_.samples()[index];
    router_of(index).finish(bookings_[index], sample.served ? Outcome::ok : Outcome::failed, at(now),
                            sample.served && setting_.usage != 0 ? Usage{.prompt_tokens = sample.input_tokens,
                                                                         .cached_tokens = sample.cached_tokens,
                                                                         .output_tokens = sample.output_tokens,
                                                                         .ending = ending_of(index)}
                                                                 : Usage{.ending = ending_of(index)});
  }

  // The legs of a plan are booked in a row.
  void prefilled(std::size_t index, std::optional<std::uint32_t> cached_tokens, double now) override {
    const BookingId booking = bookings_[index] - 1;
    if (cached_tokens) router_of(index).first_token(booking, at(now));
    const Usage usage{cluster_.samples()[index].input_tokens, cached_tokens, 1};
    router_of(index).finish(booking, cached_tokens ? Outcome::ok : Outcome::failed, at(now),
                            cached_tokens && setting_.usage != 0 ? usage : Usage());
  }

  void worker_failed(std::size_t worker) override {
    for (Router& router : replicas_.all()) router.remove(workers_[worker], Time());
  }
  void publish(std::size_t worker, const KvBatch& events, double now) override {
    events_.send(worker, events, at(now));
  }
  void process_queue(double now) override {
    const Time time = std::max(at(now), now >= next_wake_s() ? next_wake() : Time());
    events_.deliver(time);
    if (setting_.metrics != 0 && time >= probed_at_ + probe_interval_) read_metrics(time);
    timed([&] { replicas_.process_queue(time); });
    for (const auto& [index, plan] : placed_) dispatch(index, plan, now);
    placed_.clear();
    for (const auto& [index, refusal] : std::exchange(refused_, {})) {
      if (refusal.is_for_now()) cluster_.refuse(index, now + std::ceil(to_seconds(error_for(refusal, {}).retry_after)));
    }
  }

  double next_wake_s() const override {
    const Time next = next_wake();
    return next == kNever ? HUGE_VAL : to_seconds(next.time_since_epoch());
  }

  double decision_us() const { return 1e6 * to_seconds(deciding_) / static_cast<double>(bookings_.size()); }

  Senders senders;

 private:
  Time next_wake() const { return std::min(replicas_.next_wake(), events_.next_due()); }
  Router& router_of(std::size_t index) { return replicas_.all()[mix(1, index) % replicas_.all().size()]; }

  void read_metrics(Time now) {
    probed_at_ = now;
    for (std::size_t i = 0; i < workers_.size(); ++i) {
      const EngineMetrics reading = cluster_.metrics(i);
      for (Router& router : replicas_.all()) {
        const Worker* worker = router.registry().workers().find(workers_[i]);
        if (worker == nullptr) continue;
        router.update(workers_[i],
                      update::Metrics{reading, worker->placements - worker->booked, now + 2 * probe_interval_}, now);
      }
    }
  }

  Ending ending_of(std::size_t index) const {
    return cluster_.request(index).calls_tool ? Ending::tool_call : Ending::other;
  }

  bool is_streamed(std::size_t index) const {
    return static_cast<double>(mix(0, index) % 1000) < 1000 * setting_.streamed_share;
  }

  template <class Work>
  void timed(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    deciding_ += std::chrono::steady_clock::now() - start;
  }

  void add_kdn(std::size_t number) {
    auto index = std::make_shared<KnowledgeIndex>();
    for (std::uint32_t i = 0; i < workload_.documents.size(); ++i) {
      const Document& document = workload_.documents[i];
      if (document.at[number] == Document::Stored::absent) continue;
      index->put({.key = KnowledgeId(document_id(i)).key,
                  .length = document.tokens,
                  .kv_ready = document.at[number] == Document::Stored::kv});
    }
    for (Router& router : replicas_.all()) {
      const Kdn& kdn = router.put(KdnSpec{.id = fmt::format("kdn-{}", number), .identity = identity(false)});
      router.update(kdn.handle, update::Refreshed{kdn.spec->url, index}, Time());
    }
  }

  void take_traits(const WorkerSpec& configured, WorkerSpec& spec) const {
    std::tie(spec.labels, spec.pool) = std::tie(configured.labels, configured.pool);
    const auto has_models = [](const WorkerSpec& each) { return !each.models.empty(); };
    if (std::ranges::any_of(setting_.config->workers, has_models)) spec.models = configured.models;
    if (setting_.prefill_workers > 0 || setting_.link_gb_per_s == 0 || configured.transfer.connector == Connector::none)
      return;
    spec.role = configured.role;
    spec.transfer.connector = configured.transfer.connector;
  }

  void add_worker(std::size_t number) {
    WorkerSpec spec{.id = fmt::format("worker-{}", number),
                    .models = {"simulated"},
                    .identity = identity(setting_.is_incompatible(number) && !workload_.documents.empty()),
                    .control_port = 1,
                    .block_tokens = 1};  // The model reuses a prompt's partial last block too.
    const Hardware hardware = setting_.hardware_of(number);
    spec.hardware = {.kv_bytes_per_token = hardware.kv_bytes_per_token, .gpus = hardware.gpus};
    spec.pins_blocks = setting_.memory != 0;
    spec.capacity = static_cast<std::uint32_t>(setting_.scheduling_of(number).batch_limit);
    for (std::size_t kdn = 0; kdn < kKdnCount; ++kdn)
      spec.links[fmt::format("kdn-{}", kdn)] = {setting_.bandwidth_mbps(kdn), setting_.kdn_latency_ms};
    if (setting_.told_cache > 0)
      spec.cache_tokens = std::max<std::uint64_t>(
          std::llround(setting_.told_cache * static_cast<double>(setting_.cache_of(number))), 1);
    if (setting_.told_cost > 0) spec.costs = setting_.costs_of(number).slowed(setting_.told_cost);
    if (setting_.link_gb_per_s > 0)
      spec.transfer.connector = setting_.prefill_workers > 0 ? Connector::nixl : Connector::p2p;
    if (spec.transfer.connector == Connector::nixl)
      spec.role = static_cast<double>(number) < setting_.prefill_workers ? Role::prefill : Role::decode;
    if (const WorkerSpec* configured = setting_.configured(number)) take_traits(*configured, spec);
    CacheShape shape = cluster_.shape(number);
    if (shape.host_tokens != 0) shape.gpu_tokens = setting_.cache_of(number);
    if (shape.needs_checkpoints) spec.block_tokens = workload_.block_tokens;
    workers_.emplace_back();
    for (Router& router : replicas_.all()) {
      const Worker& worker = router.put(spec);
      workers_.back() = worker.handle;
      router.update(worker.handle, update::Traits{worker.epoch.number, std::make_shared<EngineTraits>()}, Time());
      if (setting_.metrics != 0) router.update(worker.handle, update::Setup{shape}, Time());
    }
    if (setting_.events != 0) events_.subscribe(workers_.back());
  }

  // Nodes were added in order to an empty registry, so their slots are their numbers.
  void dispatch(std::size_t index, const Plan& legs, double now) {
    const Leg& leg = legs.last();
    const KnowledgePlan& plan = leg.knowledge;
    Dispatch where{.worker = leg.handle.slot, .kdn = plan.handle.slot, .attempt_id = leg.attempt_id};
    for (const std::size_t position : plan.layout()) {
      where.documents.push_back(cluster_.request(index).documents[position]);
      where.loaded_documents += leg.load_kv && plan.may_reuse(position) ? 1 : 0;
    }
    if (leg.incoming)
      (leg.kind == LegKind::pulled ? where.kv_source : where.prefill_worker) = leg.incoming->grant.source_handle().slot;
    where.prefill_attempt_id = legs.legs.front().attempt_id;
    bookings_[index] = leg.booking;
    requests_[index] = {};
    cluster_.dispatch(index, where, now);
  }

  const Workload& workload_;
  const Setting& setting_;
  Cluster& cluster_;
  Replicas& replicas_;
  EventLinks events_;
  std::vector<WorkerHandle> workers_;
  std::vector<BookingId> bookings_;
  std::deque<Request> requests_;                      // Until each is placed.
  std::vector<std::pair<std::size_t, Plan>> placed_;  // Since the last process_queue(), as is the next.
  std::vector<std::pair<std::size_t, Refusal>> refused_;
  Duration deciding_{};
  const Duration probe_interval_ = from_seconds(
      to_seconds(setting_.config ? setting_.config->probes.interval : ProbeConfig().interval) / setting_.speed);
  Time probed_at_;
};

// The other shipped strategies stand for routers that do not shed.
bool stands_for_a_rival(const Catalog& catalog, const std::string& name) {
  return !equals_ignoring_case(name, StrategyChoice().name) &&
         std::ranges::any_of(catalog.files(), [&](const auto& file) {
           return equals_ignoring_case(file.first, name) && catalog.is_shipped(file.second);
         });
}

RouterSettings router_settings(const Setting& setting, const Catalog& catalog,
                               const std::optional<StrategyChoice>& strategy, std::uint64_t seed) {
  RouterSettings settings;
  if (setting.config) settings = setting.config->router_settings();
  if (strategy) settings.strategy = *strategy;
  for (PoolSpec& pool : settings.pools) {
    pool.strategy = strategy.value_or(pool.strategy);
    pool.shadow.reset();
  }
  settings.seed = seed;
  settings.queue = {from_seconds(setting.max_wait_s), SIZE_MAX, from_seconds(setting.admission_wait_s)};
  const bool is_default =
      setting.config ? settings.shedding.enabled : !stands_for_a_rival(catalog, settings.strategy.name);
  settings.shedding.enabled = setting.shed == 2 || (setting.shed == 1 && is_default);
  settings.shortlist_above = static_cast<std::size_t>(setting.shortlist_above);
  return settings;
}

}  // namespace

Summary run_strategy(const Workload& workload, const Setting& setting, const Catalog& catalog,
                     const std::optional<StrategyChoice>& strategy, std::uint64_t seed) {
  Replicas replicas(catalog, router_settings(setting, catalog, strategy, seed),
                    static_cast<std::size_t>(setting.routers), from_seconds(setting.digest_ms / 1e3));
  Cluster cluster(workload, setting, Cluster::Caches::own, seed);
  RouterDriver driver(workload, setting, cluster, replicas, seed);
  cluster.run(driver);
  Summary summary = cluster.summary();
  summary.decision_us = driver.decision_us();
  for (const Router& router : replicas.all()) {
    summary.reuses_denied += router.gate_counts().denied;
    for (const std::unique_ptr<Pool>& pool : router.pools().all()) summary.strategy_faults += pool->stats->faults;
  }
  summary.notes = driver.senders.notes();
  summary.notes.merge(notes_on_plugins(replicas.all().front(), catalog, driver.senders));
  if (!setting.is_by_tenant) return summary;
  for (const auto& tenant : driver.senders.tenants()) {
    summary.tenants.push_back(
        cluster.summary([&](std::size_t index) { return driver.senders.tenant_of(index) == tenant.second; }));
    summary.tenants.back().strategy = tenant.first;
  }
  return summary;
}

}  // namespace kvroute::bench
