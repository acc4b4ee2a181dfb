#include "rig.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// Two of these serve eight requests a second.
constexpr Behaviour kFourSlots{.kind = Behaviour::Kind::fixed_times, .slots = 4, .first_token_s = 0.05, .reply_s = 1};
constexpr double kCapacity = 8;

// Of the requests that were sent after `from_s`, those a second that were answered in time.
double goodput_of(const Rig& rig, double from_s, double until_s, double within_s) {
  const auto is_good = [&](const Rig::Call& call) {
    return call.sent_s > from_s && call.reply_s.value_or(HUGE_VAL) < within_s;
  };
  return static_cast<double>(rig.count(is_good)) / (until_s - from_s);
}

// The strategy, whether replies are streamed, and whether the workers have metrics.
class Shedding : public testing::TestWithParam<std::tuple<const char*, bool, bool>> {
 protected:
  Shedding() { rig.does.has_metrics = std::get<2>(GetParam()); }

  static Clients sending(Clients clients) {
    clients.streamed = std::get<1>(GetParam());
    return clients;
  }
  // Of the requests of the second half minute, those a second that took under four times their unloaded time.
  double goodput() const { return goodput_of(rig, 30, 60, 3); }
  std::size_t refused_after(double when_s) const {
    return rig.count([when_s](const Rig::Call& call) { return call.refusal && call.sent_s > when_s; });
  }

  Rig rig{std::get<0>(GetParam()), 2, kFourSlots};
};

TEST_P(Shedding, NothingIsRefusedBelowCapacity) {
  EXPECT_EQ(rig.run({sending({.per_s = 0.95 * kCapacity, .until_s = 600})}).refused(), 0);
}

TEST_P(Shedding, GoodputHoldsAtTwiceTheCapacity) {
  rig.run({sending({.per_s = 2 * kCapacity})});
  EXPECT_GT(goodput(), 0.85 * kCapacity);
}

TEST_P(Shedding, GoodputHoldsAtFiveTimesTheCapacity) {
  rig.run({sending({.per_s = 5 * kCapacity})});
  EXPECT_GT(goodput(), 0.85 * kCapacity);
  Duration asked{};
  for (const Rig::Call& call : rig.calls) asked += call.refusal ? call.refusal->retry_after : 0s;
  ASSERT_GT(rig.refused(), 1000);
  EXPECT_GT(asked / rig.refused(), 3s);  // Four seconds of work are refused each second.
}

TEST_P(Shedding, ASlightOverloadDoesNotGrowForEver) {
  rig.run({sending({.per_s = 1.06 * kCapacity, .until_s = 1800})});
  EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 0.5), 15);  // Unchecked, it would be 54 s.
  EXPECT_LT(rig.refused(), rig.calls.size() / 10);
}

TEST_P(Shedding, GoodputHoldsWhenClientsGiveUp) {
  rig.run({sending({.per_s = 2 * kCapacity, .patience_s = 3})});
  EXPECT_GT(goodput(), 0.85 * kCapacity);
}

TEST_P(Shedding, TheLowestPriorityIsRefusedFirst) {
  rig.run({sending({.per_s = 2.7 * kCapacity}), sending({.per_s = 0.3 * kCapacity, .priority = -1})});
  EXPECT_GT(rig.refused(), 600);
  EXPECT_EQ(rig.count([](const Rig::Call& call) { return call.refusal && call.request.priority < 0; }), 0);
}

TEST_P(Shedding, RefusalsEndWithTheOverload) {
  rig.run({sending({.per_s = 3 * kCapacity}),
           sending({.tenant = "later", .per_s = 0.8 * kCapacity, .from_s = 60, .until_s = 200})});
  EXPECT_GT(rig.refused(), 600);
  EXPECT_EQ(refused_after(65), 0);
}

TEST_P(Shedding, ABurstIsServed) {
  EXPECT_EQ(rig.run({sending({.users = 200, .join_s = 1, .until_s = 0}), sending({.per_s = 4})}).refused(), 0);
}

TEST_P(Shedding, UsersWhoJoinWithinThreeSecondsAreServed) {
  EXPECT_EQ(rig.run({sending({.users = 200, .join_s = 3, .from_s = 0.7, .until_s = 120})}).refused(), 0);
  EXPECT_GT(rig.calls.size(), 1000);
}

TEST_P(Shedding, UsersWhoWaitForTheirRepliesAreNeverShedOnceAllHaveJoined) {
  for (const double think_s : {0, 1}) {
    for (const double join_s : {8, 20}) {
      Rig slowly(std::get<0>(GetParam()), 2, rig.does);
      slowly.run({sending({.users = 300, .join_s = join_s, .think_s = think_s, .until_s = 200})});
      EXPECT_EQ(slowly.count([&](const Rig::Call& call) { return call.refusal && call.sent_s > join_s; }), 0)
          << join_s << " " << think_s;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Shedding,
                         testing::Combine(testing::Values("least_delay", "round_robin"), testing::Bool(),
                                          testing::Bool()));

// least_delay comes to favour one of two equal workers, by costs that it has mislearned or by a batch limit that is
// known for the other alone.
TEST(SheddingOnSlots, one_workers_room_does_not_let_the_line_onto_another) {
  for (const bool streamed : {true, false}) {
    const Behaviour does{.kind = Behaviour::Kind::fixed_times,
                         .slots = 4,
                         .first_token_s = 0.5,
                         .reply_s = 0.5,
                         .jitter = streamed ? 0 : 0.5,
                         .has_metrics = !streamed,
                         .has_usage = !streamed};
    const double capacity = 16 / (1 + does.jitter / 2);
    for (int seed = 0; seed < 30; ++seed) {
      Rig rig("least_delay", 2, does);
      rig.run({{.tenant = std::to_string(seed),
                .per_s = 5 * capacity,
                .until_s = 35,
                .streamed = streamed,
                .prompt_tokens = 250,
                .reply_tokens = 1}});
      EXPECT_GT(goodput_of(rig, 15, 35, 2), 0.85 * capacity) << streamed << " " << seed;
    }
  }
}

// The levels near the true limit are passed in the first second, and read low then.
TEST(SheddingOnSlots, a_steep_start_does_not_leave_the_limit_too_high) {
  constexpr double kServed = 3 * 6 / 0.55;
  for (const bool streamed : {true, false}) {
    for (int seed = 0; seed < 20; ++seed) {
      Rig rig("least_delay", 3,
              {.kind = Behaviour::Kind::fixed_times,
               .slots = 6,
               .first_token_s = 0.5,
               .reply_s = 0.5,
               .jitter = 0.2,
               .has_usage = false});
      rig.run({{.tenant = std::to_string(seed),
                .per_s = 3 * kServed,
                .until_s = 35,
                .streamed = streamed,
                .prompt_tokens = 250,
                .reply_tokens = 1}});
      EXPECT_GT(goodput_of(rig, 15, 35, 2), 0.85 * kServed) << streamed << " " << seed;
    }
  }
}

TEST(SheddingOnSlots, goodput_holds_on_workers_of_unequal_speed) {
  constexpr double kSlower = 2, kServed = 8 + 8 / kSlower;
  for (const bool streamed : {true, false}) {
    for (int seed = 0; seed < 10; ++seed) {
      Rig rig("least_delay", 2,
              {.kind = Behaviour::Kind::fixed_times,
               .slots = 4,
               .first_token_s = 0.4,
               .reply_s = 0.4,
               .jitter = 0.5,
               .has_usage = false,
               .first_slower = kSlower});
      rig.run({{.tenant = std::to_string(seed),
                .per_s = 2.5 * kServed,
                .streamed = streamed,
                .prompt_tokens = 250,
                .reply_tokens = 1}});
      EXPECT_GT(goodput_of(rig, 30, 60, 4), 0.85 * kServed) << streamed << " " << seed;
    }
  }
}

TEST(SheddingOnEngines, goodput_holds_at_any_speed_that_the_router_is_not_told) {
  for (const double slowness : {0.2, 1.0, 10.0}) {
    const Behaviour engine{.slowness = slowness, .has_metrics = true};
    const double seconds = 40 * std::max(slowness, 1.0);
    const auto goodput = [&](const Rig& rig) { return goodput_of(rig, seconds / 2, seconds, 3 + 5 * slowness); };
    for (const bool streamed : {true, false}) {
      Clients clients{.users = 64, .until_s = seconds, .streamed = streamed, .prompt_tokens = 4000, .vary = true};
      const double peak = goodput(Rig("least_delay", 2, engine).run({clients}));
      for (const double load : {2, 5}) {
        std::tie(clients.users, clients.per_s) = std::tuple(0, load * peak);
        EXPECT_GT(goodput(Rig("least_delay", 2, engine).run({clients})), 0.85 * peak)
            << slowness << " " << streamed << " " << load;
      }
    }
  }
}

TEST(SheddingGoals, slow_tokens_are_refused_for_only_where_the_operator_has_a_goal_for_them) {
  const Clients clients{.per_s = 4.5, .until_s = 200, .prompt_tokens = 4000, .reply_tokens = 400};
  const auto token_s = [](const Rig& rig) { return rig.quantile(&Rig::Call::reply_s, 0.5) / 400; };
  Rig plain("least_delay", 1, {}), strict("least_delay", 1, {}, {.shedding = {.token = 25ms}});
  EXPECT_EQ(plain.run({clients}).refused(), 0);
  EXPECT_GT(token_s(plain), 0.04);
  EXPECT_GT(strict.run({clients}).refused(), 0);
  EXPECT_LT(token_s(strict), 0.04);
}

TEST(SheddingGoals, with_a_goal_for_the_wait_the_excess_is_refused_as_it_comes) {
  Rig rig("least_delay", 2, kFourSlots, {.shedding = {.wait = 100ms}});
  std::size_t most_held = 0;
  for (int second = 20; second < 50; ++second)
    rig.at(second, [&] { most_held = std::max(most_held, rig.fleet.held()); });
  EXPECT_GT(rig.run({{.per_s = 5 * kCapacity}}).refused(), 1000);
  EXPECT_LT(most_held, 20);
}

TEST(BatchLimit, an_urgent_request_passes_a_batch_that_waits_in_the_router) {
  Rig rig("least_delay", 2, kFourSlots, {}, {.capacity = 4});
  rig.run({{.users = 60, .until_s = 0, .priority = 9}, {.tenant = "urgent", .users = 1, .from_s = 0.5, .until_s = 0}});
  EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 1, "urgent"), 3);
  EXPECT_EQ(rig.refused(), 0);
}

TEST(BatchLimit, it_is_seen_where_as_many_run_in_two_readings_while_others_wait) {
  BatchLimit limit;
  for (const std::uint32_t running : {6, 8}) limit.observe({.running = running, .waiting = 3});
  EXPECT_EQ(limit.value(), 0);
  limit.observe({.running = 8, .waiting = 1});
  limit.observe({.running = 2});
  EXPECT_EQ(limit.value(), 8);
  limit.observe({.running = 9});
  EXPECT_EQ(limit.value(), 0);
}

}  // namespace
}  // namespace kvroute
