// Random tenants, filters, strategies, worker faults, hang-ups and reloads together, against what must always hold of
// the queue. A failure names its seed, and repeats exactly.
#include <random>

#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

class QueueChaos {
 public:
  explicit QueueChaos(std::uint64_t seed) : random_(seed) {
    reload();
    for (std::size_t i = 0; i < 3; ++i) add_worker();
  }

  void run(ByWaitReason<std::size_t>& seen) {
    for (const Time end = kStart + 40s; now_ < end; pass(10ms)) {
      // The load comes in waves, from a tenth of what the workers can do to several times that.
      if (one_in(300)) arrivals_in_100_ = one_of({1, 10, 60});
      if (below(100) < arrivals_in_100_) send();
      if (one_in(40) && !calls_.empty())
        hang_up(calls_[calls_.size() - 1 - below(std::min<std::size_t>(calls_.size(), 50))]);
      if (one_in(100)) disturb();
      if (one_in(1000)) reload();
      if (one_in(10)) check_waiters(seen);
    }
    if (one_in(2)) fleet_.stop_queue(now_);
    for (const Time end = now_ + 10min; now_ < end && (fleet_.held() != 0 || !events_.empty());) pass(1s);

    EXPECT_EQ(std::ranges::count(calls_, 1, &Call::endings), std::ssize(calls_));
    EXPECT_EQ(fleet_.queue().counts() + fleet_.bookings(), 0);
    for (const Worker* worker : fleet_.registry().workers().all())
      EXPECT_EQ(worker->booked + worker->backlog.all().count + worker->context_tokens, 0);
  }

 private:
  struct Call {
    Request request;
    std::string zone;  // That its header asks for.
    ModelWait model_wait;
    Permit permit;
    std::optional<Held> held;
    std::optional<Leg> leg;
    std::optional<Time> needless_since;
    int endings = 0;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  void pass(Duration time) {
    const Time end = now_ + time;
    for (int rounds = 0; rounds < 100'000; ++rounds) {
      fleet_.process_queue(now_);
      ASSERT_TRUE(fleet_.held() == 0 || fleet_.next_wake() != kNever);
      const Time next = std::min(fleet_.next_wake(), events_.empty() ? kNever : events_.begin()->first);
      now_ = std::clamp(next, now_, end);
      if (next > end) return;
      if (!events_.empty() && events_.begin()->first <= now_) events_.extract(events_.begin()).mapped()();
    }
    FAIL() << "the queue spins";
  }

  void reload() {
    settings_.queue = {one_of({2s, 10s}), one_of<std::size_t>({20, 4096}), one_of({5s, 60s})};
    settings_.shedding = {!one_in(4), one_in(4) ? std::optional<Duration>(200ms) : std::nullopt};
    for (const char* tenant : {"red", "blue", "green"})
      settings_.tenants.by_name[tenant] = {one_of({0U, 0U, 1U, 4U}), one_of({5U, 1024U})};
    fleet_.set_policies(settings_);
    StrategyChoice choice{one_of({"least_delay", "round_robin", "least_inflight", "pausing"})};
    has_filter_ = one_in(2);
    if (has_filter_) choice.with = {{"require", R"({"header": "x-zone", "label": "zone", "wait": true})"}};
    strategy_defers_ = choice.name == "least_delay";
    std::vector<PoolChange> pools;
    for (std::size_t i = 0, count = 1 + below(2); i < count; ++i) {
      pools.push_back({{.name = i == 0 ? "main" : "canary", .workers_of = i == 0 ? "" : "main"},
                       Catalog({}).create(choice, host_services(fleet_.settings()))});
    }
    if (one_in(2)) std::ranges::reverse(pools);
    fleet_.set_pools(std::move(pools));
  }

  void add_worker() {
    WorkerSpec spec{.id = std::to_string(++workers_),
                    .models = {one_of({"m", "m", "n"})},
                    .capacity = one_of({0U, 2U}),
                    .labels = {{"zone", one_of({"a", "b"})}, {"region", one_of({"eu", "us"})}},
                    .cache_tokens = 30'000};
    if (one_in(2)) spec.costs = CostModel();
    fleet_.put(std::move(spec));
  }

  void disturb() {
    const std::vector<Worker*>& workers = fleet_.registry().workers().all();
    if (workers.size() < 2 || (workers.size() < 6 && one_in(4))) return add_worker();
    const WorkerHandle handle = workers[below(workers.size())]->handle;
    switch (below(5)) {
      case 0:
        return fleet_.remove(handle, now_);
      case 1:
        fleet_.update(handle, update::Reachable{!one_in(3)}, now_);
        return;
      case 2:
        fleet_.update(handle, update::Draining{one_in(3)}, now_);
        return;
      default:
        for (int i = 0; i < 5; ++i) fleet_.blame(handle, now_);
    }
  }

  void send() {
    Call& call = calls_.emplace_back();
    Request& request = call.request = prompt_of(one_of({300U, 4000U}), below(50));
    request.model = one_of({"m", "m", "n"});
    request.tenant = one_of({"red", "red", "blue", "green"});
    request.session = one_in(2) ? std::to_string(below(30)) : "";
    std::tie(request.weight, request.streamed, request.priority) = std::tuple(1, one_in(2), one_in(10) ? -1 : 0);
    request.permit = &call.permit;
    if (request.tenant == "green") request.required_labels = &in_europe_;
    call.zone = one_of({"a", "b"});
    request.header = [&call](std::string_view) { return std::optional<std::string_view>(call.zone); };
    call.model_wait = {{request.model}, request.model, 5s};
    if (one_in(2)) request.model_wait = &call.model_wait;
    route(call);
  }

  void route(Call& call) {
    call.leg.reset();
    const OnRouted later = [this, &call](Routed routed) {
      EXPECT_TRUE(std::exchange(call.held, std::nullopt).has_value());
      events_.emplace(now_, [this, &call, routed = std::move(routed)] { proceed(call, routed); });
    };
    proceed(call, fleet_.route(call.request, now_, later));
  }

  void proceed(Call& call, const Routed& routed) {
    if (const auto* held = std::get_if<Held>(&routed)) call.held = *held;
    if (std::holds_alternative<Refusal>(routed)) end(call);
    const auto* plan = std::get_if<Plan>(&routed);
    if (plan == nullptr) return;
    const Leg& leg = call.leg.emplace(plan->last());
    EXPECT_TRUE(leg.worker->has_labels(call.request.required_labels));
    // A worker takes one prompt after the other.
    Time& free_at = free_at_[leg.worker->id];
    free_at = std::max(free_at, now_) + call.request.prompt.size * 50us;
    const auto is_current = [&call, id = leg.booking] { return call.leg && call.leg->booking == id; };
    if (call.request.streamed) {
      events_.emplace(free_at, [=, this, id = leg.booking] {
        if (is_current()) fleet_.first_token(id, now_);
      });
    }
    events_.emplace(free_at + 200ms, [=, this, &call] {
      if (is_current()) finish(call, one_in(20) ? Outcome::failed : Outcome::ok);
    });
  }

  void finish(Call& call, Outcome outcome) {
    const Leg leg = std::exchange(call.leg, std::nullopt).value();
    fleet_.finish(leg.booking, outcome, now_, {}, outcome == Outcome::failed ? Blame::worker : Blame::nobody);
    if (outcome != Outcome::failed) return end(call);
    call.request.failed_workers.push_back(leg.handle);
    route(call);
  }

  void hang_up(Call& call) {
    if (call.leg) finish(call, Outcome::cancelled);
    if (!call.held) return;
    EXPECT_TRUE(fleet_.withdraw(*std::exchange(call.held, std::nullopt), now_));
    end(call);
  }

  static void end(Call& call) {
    call.permit = {};
    ++call.endings;
  }

  // By the test's own reckoning.
  bool has_cause(const Call& call, WaitReason reason) const {
    const Request& request = call.request;
    bool has_model = false, is_allowed = false, is_idle = false;
    for (const Worker* worker : fleet_.registry().workers().all()) {
      if (!worker->is_up(now_) || worker->spec->models.front() != request.model ||
          !worker->spec->has_labels(request.required_labels))
        continue;
      has_model = true;
      if (has_filter_ && worker->spec->labels.at("zone") != call.zone) continue;
      is_allowed = true;
      is_idle = is_idle || (worker->booked == 0 && worker->usable(now_));
    }
    const auto is_in_flight = [&](const Call& other) {
      return other.request.tenant == request.tenant && other.endings == 0 && (other.leg || other.request.is_retry());
    };
    const std::uint32_t limit = settings_.tenants.of(request.tenant).max_inflight;
    switch (reason) {
      case WaitReason::tenant_limit:
        return limit != 0 && std::ranges::count_if(calls_, is_in_flight) >= limit;
      case WaitReason::no_model:
        return !has_model;
      case WaitReason::no_allowed_worker:
        return has_filter_ && !is_allowed;
      case WaitReason::worker_busy:
        return !is_idle || (strategy_defers_ && fleet_.queue().waiters().count(WakeKey::Kind::worker) != 0) ||
               request.is_retry();
      case WaitReason::no_room:
        return strategy_defers_ || fleet_.first_pool().spec.strategy.name == "pausing";
    }
    return false;
  }

  void check_waiters(ByWaitReason<std::size_t>& seen) {
    const Waiters& waiters = fleet_.queue().waiters();
    std::size_t held = 0;
    for (Call& call : calls_) {
      if (!call.held) continue;
      ++held;
      const Waiter& waiter = waiters.all().at(call.held->ticket);
      const WaitReason reason = waiter.reason.value();
      ++seen[reason];
      call.needless_since = has_cause(call, reason) ? std::nullopt : std::optional(call.needless_since.value_or(now_));
      ASSERT_LT(now_ - call.needless_since.value_or(now_), 500ms)
          << kWaitReasonNames.at(static_cast<std::size_t>(reason));
    }
    EXPECT_EQ(held, fleet_.held());
  }

  const Labels in_europe_{{"region", "eu"}};
  std::mt19937_64 random_;
  RouterSettings settings_;
  TestFleet fleet_{"round_robin"};
  std::deque<Call> calls_;
  std::multimap<Time, std::function<void()>> events_;
  std::map<std::string, Time> free_at_;
  Time now_ = kStart;
  std::size_t arrivals_in_100_ = 10, workers_ = 0;
  bool has_filter_ = false, strategy_defers_ = false;
};

TEST(QueueChaosTest, every_request_ends_once_none_waits_for_nothing_and_no_count_leaks) {
  const char* stated = std::getenv("KVROUTE_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  ByWaitReason<std::size_t> seen;
  for (std::uint64_t seed = 1, last = stated != nullptr ? std::stoull(stated) : 40; seed <= last && !HasFailure();
       ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    QueueChaos(seed).run(seen);
  }
  EXPECT_THAT(seen.all, testing::Each(testing::Gt(100)));
}

}  // namespace
}  // namespace kvroute
