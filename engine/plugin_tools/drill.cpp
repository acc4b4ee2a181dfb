#include "engine/plugin_tools/drill.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kInFlight = 24;
constexpr std::uint64_t kItems = 32;

// Ejection is off, since the outcomes are made up.
RouterSettings drill_settings() { return {.queue = {.max_wait = 2s}, .health = {.eject_after = 0}}; }

std::vector<PoolChange> one_pool(const Subject& subject, const std::string& config_json) {
  StrategyChoice choice{subject.choice.name, config_json};
  std::vector<PluginFile> files;
  if (!Library(subject.open()).is_strategy()) {
    choice = {"least_inflight"};
    files = Catalog({}).read(choice);
    choice.with.push_back({.name = subject.choice.name, .config_json = config_json, .refuses_on_fault = false});
  }
  files.push_back(subject.open());
  return {{{}, std::make_shared<Strategy>(choice, std::move(files), host_services(drill_settings()))}};
}

}  // namespace

Plugin& Drill::plugin() const {
  const Strategy& strategy = *router_.first_pool().strategy();
  return is_of_stage() ? strategy.stage(0) : strategy.picker();
}

Drill::Drill(const Subject& subject, const std::string& config_json, std::size_t workers, std::size_t kdns)
    : subject_(subject), router_(drill_settings(), one_pool(subject, config_json)) {
  for (std::size_t i = 0; i < kdns; ++i) add_kdn();
  for (std::size_t i = 0; i < workers; ++i) add_worker();
}

void Drill::add_worker() {
  WorkerSpec spec{.id = fmt::format("worker-{}", nodes_++), .control_port = 1, .cache_tokens = 20'000};
  if (draw(8) == 0) {
    spec.kind = WorkerKind::proxy;  // Its capacity is 0, and its models are unknown.
  } else {
    spec.models = draw(4) == 0 ? std::vector<std::string>{"m", "rare"} : std::vector<std::string>{"m"};
  }
  if (draw(2) == 0) spec.labels["zone"] = draw(2) == 0 ? "a" : "b";
  if (nodes_ % 3 == 0) spec.labels["tier"] = "fast";
  if (draw(2) == 0) spec.links["kdn-0"] = {1000, 1};
  const WorkerLoad load{.gpu_util = static_cast<double>(draw(2) * draw(100))};
  router_.update(router_.put(std::move(spec)).handle, update::Heartbeat<WorkerLoad>{load, kNever}, now_);
}

void Drill::add_kdn() {
  auto index = std::make_shared<KnowledgeIndex>();
  for (std::uint64_t item = draw(2); item < kItems; item += 1 + draw(2))
    index->put({.key = KnowledgeId(std::to_string(item)).key, .length = 2000, .kv_ready = draw(2) == 0});
  const Kdn& kdn = router_.put(KdnSpec{.id = fmt::format("kdn-{}", nodes_++)});
  router_.update(kdn.handle, update::Refreshed{kdn.spec->url, std::move(index)}, now_);
}

void Drill::churn() {
  const Registry& registry = router_.registry();
  const std::vector<Worker*>& workers = registry.workers().all();
  const std::vector<Kdn*>& kdns = registry.kdns().all();
  if (draw(4) == 0) {
    if (kdns.size() <= draw(4)) return add_kdn();
    return router_.remove(kdns[draw(kdns.size())]->handle, now_);
  }
  if (workers.size() <= 1 + draw(16)) return add_worker();
  router_.remove(workers[draw(workers.size())]->handle, now_);
}

Request Drill::next_request() {
  constexpr std::array kModels = {"m", "m", "m", "m", "m", "m", "rare", "m:adapter"};
  constexpr std::array<std::uint64_t, 8> kBlocks = {0, 1, 1, 4, 8, 8, 16, 60};
  Request request{.model = kModels.at(draw(kModels.size())),
                  .streamed = draw(4) != 0,
                  .max_tokens = static_cast<std::uint32_t>(draw(2) * draw(1000)),
                  .wants_kv = draw(8) != 0,
                  .priority = static_cast<std::int32_t>(draw(3)) - 1};
  const std::uint64_t blocks = kBlocks.at(draw(kBlocks.size()));
  const std::uint64_t shared = draw(4);
  const std::uint64_t own = draw(UINT64_MAX);
  for (std::uint64_t i = 0; i < blocks; ++i)
    request.prompt.blocks.push_back(mix(2 * i < blocks ? mix(0, shared) : own, i));
  request.prompt.size = blocks * request.prompt.block_size;
  if (draw(2) == 0) request.session = std::to_string(draw(2) == 0 ? shared : own);
  if (draw(2) == 0) request.tenant = shared == 0 ? "gold" : std::to_string(shared);
  // Every header has this value.
  if (own % 4 == 0) request.header = [shared](std::string_view) { return shared < 2 ? "a" : "b"; };
  for (std::uint64_t ids = draw(3) == 0 ? 1 + draw(3) : 0; ids != 0; --ids)
    request.knowledge.emplace_back(std::to_string(draw(kItems + 4)));
  if (draw(16) == 0) request.failed_workers.emplace_back();
  return request;
}

void Drill::take(const Request& request, const Routed& routed) {
  if (const auto* plan = std::get_if<Plan>(&routed)) {
    in_flight_.emplace_back(plan->last().booking, request.streamed);
    answers_ = mix(mix(answers_, plan->last().handle.slot), plan->last().knowledge.handle.slot);
  } else if (std::get<Refusal>(routed).reason == Refusal::Reason::rejected) {
    answers_ = mix(answers_, ++rejected_);
  }
}

void Drill::send_one() {
  now_ += 50ms;
  const auto request = waiting_.insert(waiting_.end(), next_request());
  const OnRouted deliver = [this, request](const Routed& routed) {
    take(*request, routed);
    waiting_.erase(request);
  };
  const Time start = std::chrono::steady_clock::now();
  const Routed routed = router_.route(*request, now_, deliver);
  if (timing_) decision_times_.push_back(to_seconds(std::chrono::steady_clock::now() - start));
  if (!std::holds_alternative<Held>(routed)) deliver(routed);
  // The newest few are still in their prefill.
  for (std::size_t i = 0; i + 2 < in_flight_.size(); ++i) {
    if (std::exchange(in_flight_[i].second, false) && draw(16) != 0) router_.first_token(in_flight_[i].first, now_);
  }
  while (in_flight_.size() > kInFlight) end_oldest();
  router_.process_queue(now_);
}

void Drill::end_oldest() {
  const auto outcome = draw(8) != 0 ? Outcome::ok : static_cast<Outcome>(1 + draw(4));
  router_.finish(in_flight_.front().first, outcome, now_, draw(2) == 0 ? Usage{} : Usage{500, std::nullopt, 20});
  in_flight_.pop_front();
}

std::size_t Drill::send(std::size_t count, Duration limit) {
  const Time start = std::chrono::steady_clock::now();
  Time shown = start;
  for (std::size_t sent = 0; sent < count; ++sent) {
    send_one();
    const Time now = std::chrono::steady_clock::now();
    if (now - shown > 10ms || sent == 0) {
      subject_.show_life();
      shown = now;
    }
    if (now - start > limit) return sent + 1;
  }
  return count;
}

void Drill::finish() {
  while (!in_flight_.empty() || !waiting_.empty()) {
    while (!in_flight_.empty()) {
      end_oldest();
      subject_.show_life();
    }
    now_ += 1s;
    router_.process_queue(now_);
  }
}

}  // namespace kvroute
