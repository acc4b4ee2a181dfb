#include <gtest/gtest.h>

#include <list>
#include <random>

#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

const StageChoice kGoldOnly{"reserve", R"({"tenants": ["gold"], "idle_below": 0})"};
const StageChoice kGoldFirst{"reserve", R"({"tenants": "gold"})"};

Worker& add_labelled(TestFleet& fleet, const std::string& id, const std::string& tier, const std::string& zone = "a") {
  WorkerSpec spec{.id = id, .models = {"m"}, .costs = CostModel()};
  spec.labels = {{"tier", tier}, {"zone", zone}};
  return fleet.put(std::move(spec));
}

Request sent_by(const std::string& tenant, std::uint64_t content = 0, const char* zone = nullptr) {
  Request request = prompt_of(2048, content);
  request.model = "m";
  request.tenant = tenant;
  if (zone != nullptr) request.header = [zone](std::string_view) { return zone; };
  return request;
}

TEST(Stages, a_filter_and_a_scorer_work_before_every_strategy) {
  for (const std::string& strategy : Catalog({}).strategies()) {
    SCOPED_TRACE(strategy);
    TestFleet fleet({.name = strategy, .with = {{"prefer", R"({"delay_ms": 5000})"}, kGoldOnly}}, {});
    for (const char* id : {"fast a", "fast b", "slow a", "slow b"}) add_labelled(fleet, id, std::string(id, 4), id + 5);
    for (std::uint64_t i = 0; i < 20; ++i) {
      EXPECT_EQ(fleet.serve(sent_by("other", i, "b")).worker->id, "slow b");
      EXPECT_EQ(fleet.serve(sent_by("gold", i, "a")).worker->labels.at("zone"), "a");
    }
  }
}

TEST(Stages, a_delay_gives_way_to_a_greater_gain) {
  for (const char* strategy : {"least_delay", "kv_cost"}) {
    SCOPED_TRACE(strategy);
    for (const auto& [tokens, expected] : {std::pair(2048U, "b"), std::pair(100'000U, "a")}) {
      TestFleet fleet({.name = strategy, .with = {{"prefer", R"({"delay_ms": 500})"}}}, {});
      add_labelled(fleet, "a", "slow", "a");
      add_labelled(fleet, "b", "slow", "b");
      Request request = sent_by("", 0, "a");
      request.prompt = prompt_of(tokens, tokens).prompt;
      ASSERT_EQ(fleet.serve(request).worker->id, "a");
      request.header = sent_by("", 0, "b").header;
      EXPECT_EQ(fleet.serve(request).worker->id, expected);
    }
  }
}

TEST(Stages, a_slow_filter_is_asked_about_those_that_wait_for_a_fifth_of_the_time) {
  static Time stopwatch;
  const auto tick = [] { return stopwatch += 4ms; };
  TestFleet fleet({.with = {kGoldFirst}}, {.queue = {.max_wait = 1h}, .stopwatch = tick});
  add_labelled(fleet, "fast", "fast");
  fleet.place(sent_by("gold"));
  const Request request = sent_by("other");
  for (int i = 0; i < 30; ++i) fleet.route(request, kStart, [](const Routed&) {});
  ASSERT_EQ(fleet.held(), 30);
  const Time before = stopwatch;
  for (Time now = kStart; now < kStart + 60s; now += 10ms) fleet.process_queue(now);
  EXPECT_NEAR(to_seconds(stopwatch - before), 14, 3);
}

TEST(Stages, a_request_that_is_left_no_worker_waits_and_is_never_forced) {
  TestFleet fleet({.with = {kGoldFirst}}, {});
  add_labelled(fleet, "fast", "fast");
  const Request other = sent_by("other");
  const Leg first = fleet.place(other);
  std::vector<Routed> answers;
  const OnRouted note = [&](Routed routed) { answers.push_back(std::move(routed)); };
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(std::holds_alternative<Held>(fleet.route(other, kStart, note)));
  EXPECT_TRUE(fleet.withdraw(std::get<Held>(fleet.route(other, kStart, note)), kStart));
  fleet.process_queue(kStart);
  EXPECT_TRUE(answers.empty());

  fleet.finish(first.booking, Outcome::ok, kStart + 1s);
  fleet.process_queue(kStart + 1s);
  ASSERT_EQ(answers.size(), 1);
  EXPECT_TRUE(std::holds_alternative<Plan>(answers[0]));
  fleet.process_queue(kStart + 10s);
  ASSERT_EQ(answers.size(), 2);
  EXPECT_EQ(std::get<Refusal>(answers[1]).reason, Refusal::Reason::filtered);
  EXPECT_EQ(std::get<Refusal>(answers[1]).stage, "reserve");
  EXPECT_EQ(fleet.held(), 0);
}

TEST(Stages, a_long_line_that_cannot_move_holds_up_none_that_can) {
  TestFleet fleet({.with = {{"require", R"({"header": "x-zone", "wait": true})"}}}, {});
  add_labelled(fleet, "a", "slow", "a");
  const Request stuck = sent_by("", 1, "nowhere"), lucky = sent_by("", 2, "b");
  for (int i = 0; i < 500; ++i) fleet.route(stuck, kStart, [](const Routed&) { ADD_FAILURE(); });
  bool is_placed = false;
  fleet.route(lucky, kStart, [&](const Routed& routed) { is_placed = std::holds_alternative<Plan>(routed); });
  add_labelled(fleet, "b", "slow", "b");
  for (Time now = kStart; now < kStart + 1s; now = fleet.next_wake()) fleet.process_queue(now);
  EXPECT_TRUE(is_placed);
}

TEST(Stages, requests_that_only_deferred_ones_keep_out_wait_quietly) {
  TestFleet fleet({.with = {{"reserve", R"({"tenants": ["gold"], "idle_below": 2})"}}}, {});
  add_labelled(fleet, "fast", "fast");
  Request gold = sent_by("gold");
  gold.prompt = prompt_of(100'000, 1).prompt;
  fleet.place(gold);
  const Request other = sent_by("other");
  for (int i = 0; i < 3; ++i)
    ASSERT_TRUE(std::holds_alternative<Held>(fleet.route(other, kStart, [](const Routed&) {})));
  int rounds = 0;
  for (Time now = kStart; now < kStart + 2s && rounds < 1000; now = fleet.next_wake(), ++rounds)
    fleet.process_queue(now);
  EXPECT_LT(rounds, 50);
}

TEST(Stages, the_last_worker_that_a_filter_allows_is_the_last_resort) {
  TestFleet fleet({.with = {{"require", R"({"header": "x-zone", "label": "zone"})"}}}, {});
  const Worker& only = add_labelled(fleet, "eu", "slow", "eu");
  add_labelled(fleet, "us", "slow", "us");
  for (int i = 0; i < 5; ++i) fleet.blame(only.handle, kStart);
  ASSERT_TRUE(only.health.ejected(kStart));
  EXPECT_EQ(fleet.place(sent_by("", 1, "eu")).worker->id, "eu");
  add_labelled(fleet, "sound", "slow", "eu");
  for (int i = 0; i < 4; ++i) EXPECT_EQ(fleet.place(sent_by("", 1, "eu")).worker->id, "sound");
}

TEST(Stages, a_filter_gets_the_whole_pool_before_it_refuses) {
  TestFleet fleet({.with = {{"require", R"({"value": "rare"})"}}}, {.health = {.slow_start = 100s}});
  for (int i = 0; i < 1000; ++i) add_labelled(fleet, std::to_string(i), "slow");
  EXPECT_EQ(std::get<Refusal>(fleet.route(sent_by(""), kStart)).reason, Refusal::Reason::rejected);
  add_labelled(fleet, "rare", "slow", "rare");
  for (std::uint64_t i = 0; i < 50; ++i) EXPECT_EQ(fleet.serve(sent_by("", i)).worker->id, "rare");
}

TEST(Stages, a_label_that_changes_counts_at_once) {
  TestFleet fleet({.with = {kGoldOnly}}, {});
  for (const auto& [slow, fast] : {std::pair("a", "b"), std::pair("b", "a")}) {
    add_labelled(fleet, slow, "slow");
    add_labelled(fleet, fast, "fast");
    EXPECT_EQ(fleet.serve(sent_by("other")).worker->id, slow);
  }
}

TEST(Stages, a_faulty_one_that_may_be_skipped_is_quarantined_alone) {
  for (const char* flaw : {"throws", "if_none", "nan", "slow"}) {
    SCOPED_TRACE(flaw);
    const auto stopwatch = [] { return std::chrono::steady_clock::now(); };
    TestFleet fleet({.with = {{"wayward", fmt::format(R"({{"flaw": "{}"}})", flaw), false}, kGoldOnly}},
                    {.stopwatch = stopwatch});
    add_labelled(fleet, "fast", "fast");
    add_labelled(fleet, "slow", "slow");
    for (std::uint64_t i = 0; i < 15; ++i) EXPECT_EQ(fleet.serve(sent_by("other", i)).worker->id, "slow");
    const Pool& pool = fleet.first_pool();
    EXPECT_EQ(pool.strategy()->stage(0).faults().count(), 10);
    EXPECT_TRUE(pool.strategy()->stage(0).faults().quarantined(kStart));
    EXPECT_FALSE(pool.strategy()->stage(1).faults().quarantined(kStart) || pool.faults().quarantined(kStart));
    EXPECT_EQ(pool.strategy()->stage(0).debug_json(), "[2,0]");
  }
}

TEST(Stages, a_faulty_filter_refuses_requests) {
  TestFleet fleet({.with = {{"wayward", R"({"flaw": "throws"})"}}}, {});
  add_labelled(fleet, "a", "slow");
  for (int i = 0; i < 15; ++i) EXPECT_EQ(std::get<Refusal>(fleet.route(sent_by(""), kStart)).stage, "wayward");
}

// Zone b has only a worker that is kept for gold. The load is half again of what ends.
TEST(Stages, a_request_gets_a_worker_that_is_allowed_or_waits_in_vain_for_its_whole_time) {
  for (const std::uint32_t seed : {1, 2, 3, 4, 5, 6}) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::uint32_t limit = seed % 3 * 4;
    TestFleet fleet({.with = {{"require", R"({"header": "x-zone", "wait": true})"}, kGoldFirst}},
                    {.queue = {.max_wait = 1s}, .tenants = {.named = {.max_inflight = limit}}});
    for (const char* id : {"fast a", "fast b", "slow a"}) add_labelled(fleet, id, std::string(id, 4), id + 5);
    std::list<Request> requests;
    std::deque<std::pair<BookingId, std::string>> running;
    std::size_t answered = 0;
    Time now = kStart;
    for (; requests.size() < 400 || fleet.held() != 0 || !running.empty(); now += 20ms) {
      ASSERT_LT(now, kStart + 1h);
      if (requests.size() < 400) {
        const char* zone = random() % 2 == 0 ? "a" : "b";
        Request& request = requests.emplace_back(sent_by(random() % 3 == 0 ? "gold" : "other", random(), zone));
        request.weight = seed % 2;
        const OnRouted note = [&, zone, tenant = request.tenant, arrived = now](const Routed& routed) {
          ++answered;
          const bool is_gold = tenant == "gold";
          const auto* plan = std::get_if<Plan>(&routed);
          if (plan == nullptr) {
            const auto open = std::ranges::count(running, tenant, &std::pair<BookingId, std::string>::second);
            const bool is_fast_b_taken = fleet.registry().workers().all()[1]->booked != 0;
            EXPECT_GE(now - arrived, 1s);
            EXPECT_TRUE((limit != 0 && open == limit) || (!is_gold && *zone == 'b' && is_fast_b_taken));
            return;
          }
          running.emplace_back(plan->last().booking, tenant);
          const Worker& worker = *fleet.registry().workers().find(plan->last().handle);
          EXPECT_EQ(worker.spec->labels.at("zone"), zone);
          EXPECT_TRUE(is_gold || worker.spec->labels.at("tier") == "slow" || worker.booked == 1);
        };
        if (const Routed routed = fleet.route(request, now, note); !std::holds_alternative<Held>(routed)) note(routed);
      }
      if (!running.empty() && random() % 3 != 0) {
        fleet.finish(running.front().first, Outcome::ok, now);
        running.pop_front();
      }
      fleet.process_queue(now);
    }
    EXPECT_EQ(answered, 400);
  }
}

}  // namespace
}  // namespace kvroute
