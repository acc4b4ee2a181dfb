#include "bench/sim/runs.hpp"
#include "bench/workload/generators.hpp"
#include "bench/workload/session_files.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// `pausing` on one worker that has room for one session of 6,000 tokens.
struct Room {
  explicit Room(TenantLimits limits = {})
      : fleet("pausing", R"({"idle_s":100})",
              {.queue = {.max_wait = 1s, .max_wait_for_room = 60s}, .tenants = {.anonymous = limits}}) {
    fleet.put(WorkerSpec{.id = "a", .cache_tokens = 10'000});
  }

  Routed send(const std::string& session, Time now, std::int32_t priority = 0) {
    Request& request = requests.emplace_back(prompt_of(6000, hash64(session)));
    std::tie(request.session, request.priority) = std::tie(session, priority);
    Routed routed =
        fleet.route(request, now, [this, session](Routed late) { left.emplace_back(session, std::move(late)); });
    fleet.process_queue(now);
    return routed;
  }
  void run_until(Time end) {
    while (fleet.next_wake() <= end) fleet.process_queue(fleet.next_wake());
  }

  TestFleet fleet;
  std::deque<Request> requests;
  std::vector<std::pair<std::string, Routed>> left;
};

TEST(WaitingRoom, a_request_is_never_forced_onto_a_worker_and_gets_429_in_the_end) {
  Room room;
  room.send("first", kStart);
  EXPECT_TRUE(std::holds_alternative<Held>(room.send("second", kStart)));
  room.run_until(kStart + 59s);
  EXPECT_TRUE(room.left.empty());
  room.run_until(kStart + 60s);
  ASSERT_EQ(room.left.size(), 1);
  EXPECT_EQ(std::get<Refusal>(room.left[0].second).reason, Refusal::Reason::no_room);
  EXPECT_EQ(room.fleet.held(), 0);
}

TEST(WaitingRoom, the_lowest_priority_value_gets_the_room_first) {
  Room room;
  room.fleet.finish(std::get<Plan>(room.send("first", kStart)).last().booking, Outcome::ok, kStart);
  room.send("plain", kStart + 70s);
  room.send("urgent", kStart + 80s, -1);
  room.run_until(kStart + 110s);
  ASSERT_EQ(room.left.size(), 1);
  EXPECT_EQ(room.left[0].first, "urgent");
}

TEST(WaitingRoom, a_retry_keeps_the_time_of_its_first_try) {
  Room room;
  room.send("first", kStart);
  room.fleet.withdraw(std::get<Held>(room.send("second", kStart + 1s)), kStart + 30s);
  room.send("second", kStart + 40s);
  EXPECT_EQ(room.fleet.queue().waiters().all().begin()->second.arrival.first_try, kStart + 1s);
}

TEST(WaitingRoom, a_waiting_request_leaves_its_tenants_places_to_warm_turns) {
  Room room({.max_inflight = 1});
  room.fleet.finish(std::get<Plan>(room.send("first", kStart)).last().booking, Outcome::ok, kStart);
  EXPECT_TRUE(std::holds_alternative<Held>(room.send("second", kStart)));
  EXPECT_TRUE(std::holds_alternative<Plan>(room.send("first", kStart)));
}

TEST(Returns, short_requests_that_never_return_do_not_hide_long_conversations) {
  Returns returns;
  for (std::uint64_t i = 1; i <= 600; ++i) {
    returns.note_arrival(std::array{mix(0, i - 1)}, kStart + i * 1s);
    returns.note_end(mix(0, i), 100'000, Ending::tool_call, 8, kStart + i * 1s);
    returns.note_end(mix(1, i), 2000, Ending::other, 8, kStart + i * 1s);
  }
  EXPECT_TRUE(returns.are_conversations_long());
}

TEST(Returns, it_learns_each_endings_pauses_and_counts_those_still_away) {
  Returns returns;
  std::multimap<Time, std::uint64_t> due;
  for (std::uint64_t i = 1; i <= 1500; ++i) {
    const Time now = kStart + i * 1s;
    for (; !due.empty() && due.begin()->first <= now; due.erase(due.begin())) {
      const std::array blocks = {due.begin()->second, mix(1, i)};
      returns.note_arrival(blocks, due.begin()->first);
    }
    const bool calls_tool = i % 2 == 0;
    returns.note_end(mix(0, i), 1000, calls_tool ? Ending::tool_call : Ending::other, 8, now);
    if (calls_tool || i % 4 == 1) due.emplace(now + (calls_tool ? 10s : 400s), mix(0, i));
  }
  EXPECT_GT(returns.chance(Ending::tool_call, 2, 30), 0.85);
  EXPECT_LT(returns.chance(Ending::other, 2, 30), 0.01);
  EXPECT_NEAR(returns.chance(Ending::other, 0, HUGE_VAL), 0.5, 0.08);
  EXPECT_LT(returns.chance(Ending::other, 1000, HUGE_VAL), 0.01);
}

TEST(PrefixCacheVictims, they_are_the_longest_idle_that_no_request_holds) {
  PrefixCache cache(true);
  cache.set_capacity(100);
  const std::vector<std::uint64_t> held = {1, 2, 3}, old = {4, 5, 6}, recent = {7, 8, 9};
  const PrefixCache::Hold running = cache.insert(held, 10);
  cache.release(cache.insert(old, 10), true, {kStart, Ending::tool_call});
  cache.release(cache.insert(recent, 10), true, {kStart + 1s});
  std::vector<PrefixCache::Victim> victims;
  cache.victims(50, 100, victims);
  ASSERT_EQ(victims.size(), 2);
  EXPECT_EQ(std::tuple(victims[0].tokens, victims[0].last_use.ending, victims[1].tokens),
            std::tuple(30, Ending::tool_call, 10));

  cache.release(cache.insert(std::vector<std::uint64_t>{10, 11, 12, 13}, 10), true);
  EXPECT_EQ(std::tuple(cache.match(held).blocks, cache.match(old).blocks), std::tuple(3, 0));
  cache.release(running, true);
}

// Generated sessions on two workers, far beyond the cliff.
double turns_per_s(const StrategyChoice& strategy, const std::function<void(bench::Setting&)>& change) {
  bench::Setting setting = bench::Setting::defaults(true);
  std::tie(setting.workers, setting.users, setting.cache_tokens, setting.seconds) = std::tuple(2, 56, 1e6, 4000);
  change(setting);
  bench::Workload workload = bench::generate_sessions(1);
  bench::shrink_sessions(workload, static_cast<std::uint32_t>(setting.shrink));
  return bench::run_strategy(workload, setting, Catalog({}), strategy, 1).turns_per_s.value_or(0);
}

TEST(Admission, least_delay_stays_on_the_cliff_at_any_scale_and_with_wrong_estimates) {
  using bench::Setting;
  const double fallen = turns_per_s({"lmetric"}, [](Setting&) {});
  const std::vector<std::function<void(Setting&)>> changes = {
      [](Setting&) {},
      [](Setting& s) { std::tie(s.shrink, s.speed, s.lag_ms, s.told_cost) = std::tuple(32, 40, 0.2, 0); },
      [](Setting& s) { s.told_cache = 2; },
      [](Setting& s) { s.told_cache = 0.5; },
      [](Setting& s) { s.routers = 3; },
      [](Setting& s) { s.streamed_share = 0; }};
  for (std::size_t i = 0; i < changes.size(); ++i)
    EXPECT_GT(turns_per_s({"least_delay"}, changes[i]), 1.7 * fallen) << i;
}

TEST(Admission, it_begins_on_any_one_kind_of_evidence) {
  using bench::Setting;
  const double fallen = turns_per_s({"lmetric"}, [](Setting&) {});
  const std::map<std::string, std::function<void(Setting&)>> kinds = {
      {"cached counts", [](Setting& s) { std::tie(s.metrics, s.streamed_share) = std::tuple(0, 0); }},
      {"events", [](Setting& s) { std::tie(s.events, s.usage, s.metrics, s.streamed_share) = std::tuple(1, 0, 0, 0); }},
      {"hit counters", [](Setting& s) { std::tie(s.usage, s.streamed_share) = std::tuple(0, 0); }},
      {"first tokens", [](Setting& s) { std::tie(s.usage, s.metrics) = std::tuple(0, 0); }}};
  for (const auto& [name, change] : kinds) EXPECT_GT(turns_per_s({"least_delay"}, change), 1.5 * fallen) << name;
}

TEST(Admission, it_holds_nobody_for_a_cache_that_is_larger_than_it_seems) {
  using bench::Setting;
  const std::map<std::string, std::function<void(Setting&)>> kinds = {
      {"a host tier", [](Setting& s) { std::tie(s.cache_tokens, s.host_tokens) = std::tuple(1e6, 8e6); }},
      {"a host tier and no metrics",
       [](Setting& s) { std::tie(s.cache_tokens, s.host_tokens, s.metrics) = std::tuple(1e6, 8e6, 0); }},
      {"an unknown size",
       [](Setting& s) { std::tie(s.cache_tokens, s.told_cache, s.metrics) = std::tuple(8e6, 0, 0); }}};
  for (const auto& kind : kinds) {
    const auto sixteen_agents = [&](Setting& s) {
      std::tie(s.workers, s.users, s.usage) = std::tuple(1, 16, 0);
      kind.second(s);
    };
    EXPECT_EQ(turns_per_s({"least_delay"}, sixteen_agents),
              turns_per_s({"least_delay", R"({"admission": false})"}, sixteen_agents))
        << kind.first;
  }
}

// Ends a reply that is continued, or is not, by a later request.
void converse(TestFleet& fleet, const std::string& model, bool goes_on) {
  for (std::uint64_t turn = 0; turn < (goes_on ? 400 : 8000); ++turn) {
    Request request = prompt_of(4096 + (goes_on ? 512 * turn : 0), goes_on ? 1 : turn + 2);
    request.model = model;
    fleet.serve(request, kStart + turn * 1s);
  }
}

bool has_long_conversations(const TestFleet& fleet, const Worker& worker) {
  return fleet.registry().estimates(worker.pool).at(worker.spec->models.front()).returns.are_conversations_long();
}

TEST(Admission, it_is_judged_by_model) {
  TestFleet fleet("least_delay");
  const Worker &coder = fleet.worker("a", {"coder"}), &embedder = fleet.worker("b", {"embedder"});
  converse(fleet, "coder", true);
  converse(fleet, "embedder", false);
  EXPECT_TRUE(has_long_conversations(fleet, coder));
  EXPECT_FALSE(has_long_conversations(fleet, embedder));
}

TEST(Admission, what_a_pool_has_learned_goes_by_its_name) {
  TestFleet fleet("least_delay", "{}", {.pools = {{.name = "agents"}, {.name = "chat"}}});
  const Worker& worker = fleet.put(WorkerSpec{.id = "a", .models = {"m"}, .pool = "agents"});
  converse(fleet, "m", true);
  fleet.set_pools({{{.name = "chat"}}, {{.name = "agents"}}});
  EXPECT_EQ(fleet.pools().of(worker).spec.name, "agents");
  EXPECT_TRUE(has_long_conversations(fleet, worker));
}

}  // namespace
}  // namespace kvroute
