// A routing core between simulated clients and simulated workers, whose costs it is not told.
#pragma once

#include <random>

#include "bench/model/worker_model.hpp"
#include "fleet.hpp"

namespace kvroute {

// How a worker behaves. The times are multiplied by `slowness`.
struct Behaviour {
  enum class Kind {
    batching,     // An engine with the costs below.
    slots,        // It runs so many requests at once, each for the time that the default costs give it alone.
    fixed_times,  // The same, for the times below.
  };
  Kind kind = Kind::batching;
  double slowness = 1;
  std::size_t slots = 0;  // 0 for as many as come.
  double first_token_s = 0, reply_s = 0;
  double jitter = 0;  // Each request's times are stretched by up to this share, at random.
  bool has_metrics = false, has_usage = true;
  double first_slower = 1;  // The first worker's times are multiplied by this too. Not on a batching worker.
  CostModel costs;          // Of a batching worker.
};

struct Clients {
  std::string tenant;
  double weight = 0;
  double per_s = 0;  // An open loop, unless there are users.
  std::size_t users = 0;
  double join_s = 0, think_s = 0;  // The second is a mean. It also follows a refusal, with a tenth of a second more.
  double from_s = 0, until_s = 60;
  bool streamed = true;
  std::uint32_t prompt_tokens = 1000, reply_tokens = 50;
  bool vary = false;                // Both sizes, from a quarter to seven quarters.
  std::uint64_t conversations = 0;  // If not 0, its prompts are so many over and over.
  std::int32_t priority = 0;
  double patience_s = HUGE_VAL;  // With no answer by then, it hangs up. Not on a batching worker.
};

class Rig {
 public:
  struct Call {
    const Clients* client = nullptr;
    Request request;
    double sent_s = 0;
    std::optional<double> first_token_s, reply_s;  // Since it was sent.
    std::optional<Refusal> refusal;
    std::optional<Held> held;
    std::optional<Leg> leg;
    std::uint32_t cached_tokens = 0;
    bool is_over = false;
  };
  using Filter = std::function<bool(const Call&)>;

  Rig(const std::string& strategy, std::size_t workers, Behaviour behaviour, RouterSettings settings = {},
      WorkerSpec spec = {})
      : fleet(strategy, "{}", std::move(settings)), does(behaviour) {
    for (std::size_t i = 0; i < workers; ++i) {
      spec.id = std::to_string(i);
      nodes_.emplace_back(fleet.put(spec).handle, does.costs.slowed(does.slowness));
    }
  }

  void at(double when_s, std::function<void()> action) {
    events_.emplace(kStart + from_seconds(when_s), std::move(action));
  }

  // Runs until every request is over.
  Rig& run(std::vector<Clients> all) {
    clients_ = std::move(all);
    for (const Clients& client : clients_) {
      std::mt19937_64 random(hash64(client.tenant, client.priority));
      for (std::size_t i = 0; i < client.users; ++i)
        at(client.from_s + client.join_s * static_cast<double>(i) / static_cast<double>(client.users),
           [this, &client] { send(client); });
      if (client.users != 0) continue;
      std::exponential_distribution<double> gap(client.per_s);
      for (double when_s = client.from_s; (when_s += gap(random)) < client.until_s;)
        at(when_s, [this, &client] { send(client); });
    }
    for (Time probe = kStart; !events_.empty() || fleet.held() != 0; fleet.process_queue(now_)) {
      now_ = std::max(now_, std::min(fleet.next_wake(), events_.empty() ? kNever : events_.begin()->first));
      if (!events_.empty() && events_.begin()->first <= now_) events_.extract(events_.begin()).mapped()();
      if (!does.has_metrics || now_ < probe) continue;
      probe = now_ + std::chrono::seconds(2);
      read_metrics();
    }
    return *this;
  }

  std::size_t count(const Filter& filter) const { return std::ranges::count_if(calls, filter); }
  std::size_t refused() const {
    return count([](const Call& call) { return call.refusal.has_value(); });
  }
  // Among the answered requests of one tenant, or of all.
  double quantile(std::optional<double> Call::* time, double share,
                  const std::optional<std::string>& tenant = {}) const {
    std::vector<double> times;
    for (const Call& call : calls) {
      if (call.*time && call.client->tenant == tenant.value_or(call.client->tenant))
        times.push_back((call.*time).value_or(0));
    }
    std::ranges::sort(times);
    return times.at(static_cast<std::size_t>(share * static_cast<double>(times.size() - 1)));
  }

  TestFleet fleet;
  Behaviour does;  // A test may change its fixed times as it runs.
  std::deque<Call> calls;

 private:
  struct Node {
    Node(WorkerHandle worker, CostModel costs) : handle(worker), model(costs, cache) {}
    WorkerHandle handle;
    bench::BlockCache cache{1000, 512};
    bench::WorkerModel model;
    bool is_stepping = false;
    std::deque<std::size_t> waiting;
    std::uint32_t running = 0;
  };

  double now_s() const { return to_seconds(now_ - kStart); }
  double draw(std::size_t number, std::uint64_t what) const {
    return static_cast<double>(mix(mix(7, what), number) % 1000) / 1000;
  }

  void send(const Clients& client) {
    const std::size_t number = calls.size();
    const auto varied = [&](std::uint32_t size, std::uint64_t what) {
      return client.vary ? std::max(static_cast<std::uint32_t>(size * (0.25 + 1.5 * draw(number, what))), 1U) : size;
    };
    const std::uint64_t content =
        hash64(client.tenant, client.conversations != 0 ? number % client.conversations : number);
    Call& call = calls.emplace_back(Call{&client, prompt_of(varied(client.prompt_tokens, 0), content), now_s()});
    Request& request = call.request;
    std::tie(request.tenant, request.weight, request.streamed, request.priority) =
        std::tie(client.tenant, client.weight, client.streamed, client.priority);
    request.max_tokens = varied(client.reply_tokens, 1);
    const OnRouted take = [this, number](Routed routed) {
      // The router must not be called from here.
      events_.emplace(now_, [this, number, routed = std::move(routed)] { proceed(number, routed); });
    };
    proceed(number, fleet.route(request, now_, take));
    if (client.patience_s != HUGE_VAL) at(now_s() + client.patience_s, [this, number] { hang_up(number); });
  }

  void proceed(std::size_t number, const Routed& routed) {
    Call& call = calls[number];
    if (const auto* held = std::get_if<Held>(&routed)) call.held = *held;
    if (const auto* refusal = std::get_if<Refusal>(&routed)) {
      call.refusal = *refusal;
      end(call, 0.1);
    }
    const auto* plan = std::get_if<Plan>(&routed);
    if (plan == nullptr) return;
    call.leg = plan->last();
    Node& node = nodes_.at(plan->last().handle.slot);
    node.waiting.push_back(number);
    if (!node.is_stepping) advance(node);
  }

  void hang_up(std::size_t number) {
    Call& call = calls[number];
    if (call.is_over || (call.held && fleet.withdraw(*call.held, now_))) return;
    if (!call.leg || std::erase(nodes_.at(call.leg->handle.slot).waiting, number) == 0) return;
    fleet.finish(call.leg->booking, Outcome::cancelled, now_);
  }

  void advance(Node& node) {
    if (does.kind == Behaviour::Kind::batching) return step(node);
    for (; !node.waiting.empty() && (does.slots == 0 || node.running < does.slots); node.waiting.pop_front()) {
      const std::size_t number = node.waiting.front();
      const Request& request = calls[number].request;
      const auto tokens = static_cast<double>(request.prompt.size);
      const bool is_fixed = does.kind == Behaviour::Kind::fixed_times;
      const double first_s = is_fixed ? does.first_token_s : CostModel().prefill_s(0, tokens, 0);
      const double all_s =
          is_fixed ? does.reply_s : first_s + (request.max_tokens - 1) * CostModel().decode_step_s(1, tokens);
      const double factor =
          does.slowness * (&node == &nodes_.front() ? does.first_slower : 1) * (1 + does.jitter * draw(number, 2));
      ++node.running;
      at(now_s() + factor * first_s, [this, number] { first_token(calls[number]); });
      at(now_s() + factor * all_s, [this, number, &node] {
        --node.running;
        finish(calls[number]);
        advance(node);
      });
    }
  }

  void step(Node& node) {
    for (const std::size_t number : std::exchange(node.waiting, {})) {
      const Request& request = calls[number].request;
      node.model.add(
          {number, static_cast<std::uint32_t>(request.prompt.size), request.max_tokens, request.prompt.blocks});
    }
    node.is_stepping = node.model.has_work();
    if (!node.is_stepping) return;
    at(now_s() + node.model.begin_step(), [this, &node] {
      const bench::WorkerModel::StepResult& result = node.model.end_step();
      for (const auto [number, cached_tokens] : result.first_tokens) {
        calls[number].cached_tokens = cached_tokens;
        first_token(calls[number]);
      }
      for (const std::uint64_t number : result.finished) finish(calls[number]);
      step(node);
    });
  }

  void first_token(Call& call) {
    call.first_token_s = now_s() - call.sent_s;
    if (call.request.streamed) fleet.first_token(call.leg.value().booking, now_);
  }

  void finish(Call& call) {
    call.reply_s = now_s() - call.sent_s;
    const Usage usage{static_cast<std::uint32_t>(call.request.prompt.size), call.cached_tokens,
                      call.request.max_tokens};
    const Usage unsaid{.token_events = call.request.streamed ? call.request.max_tokens : 0};
    fleet.finish(call.leg.value().booking, Outcome::ok, now_, does.has_usage ? usage : unsaid);
    end(call, 0);
  }

  void end(Call& call, double pause_s) {
    call.is_over = true;
    const Clients& client = *call.client;
    const double next_s =
        now_s() + pause_s - client.think_s * std::log(1 - draw(call.request.prompt.blocks.front(), 3));
    if (client.users != 0 && next_s < client.until_s) at(next_s, [this, &client] { send(client); });
  }

  void read_metrics() {
    for (const Node& node : nodes_) {
      EngineMetrics reading = node.model.metrics();
      reading.running += node.running;
      reading.waiting += node.waiting.size();
      const Worker& worker = *fleet.registry().workers().find(node.handle);
      fleet.update(node.handle,
                   update::Metrics{reading, worker.placements - worker.booked, now_ + std::chrono::seconds(6)}, now_);
    }
  }

  std::vector<Clients> clients_;
  std::deque<Node> nodes_;
  Time now_ = kStart;
  std::multimap<Time, std::function<void()>> events_;
};

}  // namespace kvroute
