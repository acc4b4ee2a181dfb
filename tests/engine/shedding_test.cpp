#include <map>

#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// Two workers that each run four requests at a time, for a second each. The cost model knows nothing of that limit.
class SlottedFleet {
 public:
  static constexpr double kCapacity = 8;  // Requests a second.
  struct Fate {
    Time arrived;
    std::int32_t priority = 0;
    std::optional<Duration> took;
    std::optional<Duration> retry_after;
  };

  SlottedFleet(const std::string& strategy, bool streamed, std::uint32_t stated_capacity = 0)
      : fleet_(strategy), streamed_(streamed) {
    for (const char* id : {"a", "b"}) fleet_.put(WorkerSpec{.id = id, .capacity = stated_capacity});
  }

  void send(Time now, std::int32_t priority = 0, Duration deadline = Duration::max()) {
    run_until(now);
    const std::size_t number = fates.size();
    fates.push_back({now, priority});
    Request& request = requests_.emplace_back(prompt_of(100, number));
    std::tie(request.streamed, request.priority, request.deadline) = std::tie(streamed_, priority, deadline);
    const OnRouted take = [this, number](Routed routed) {
      if (const auto* refusal = std::get_if<Refusal>(&routed)) fates[number].retry_after = refusal->retry_after;
      if (const auto* plan = std::get_if<Plan>(&routed)) start(number, plan->last());
    };
    take(fleet_.route(request, now, take));
  }

  // At `load` times the capacity, for a minute. One request in `urgent_every` has a higher priority.
  void offer(double load, std::size_t urgent_every = SIZE_MAX) {
    for (std::size_t i = 0; static_cast<double>(i) < 60 * load * kCapacity; ++i)
      send(kStart + from_seconds(static_cast<double>(i) / (load * kCapacity)), i % urgent_every == 1 ? -1 : 0);
    run_until(kNever - 1s);
  }

  void run_until(Time end) {
    for (;;) {
      const Time next = std::min(fleet_.next_wake(), events_.empty() ? kNever : events_.begin()->first);
      if (next > end) break;
      now_ = std::max(now_, next);
      if (!events_.empty() && events_.begin()->first == next) events_.extract(events_.begin()).mapped()();
      fleet_.process_queue(now_);
    }
    now_ = std::max(now_, end);
  }

  std::ptrdiff_t refused() const {
    return std::ranges::count_if(fates, [](const Fate& fate) { return fate.retry_after.has_value(); });
  }

  std::deque<Fate> fates;
  std::function<void(Time)> on_reply;
  Duration patience = 1h;  // A request that would not begin by then is given up then, and takes no slot.

 private:
  void start(std::size_t number, const Leg& leg) {
    Time& free_at = *std::ranges::min_element(slots_.at(leg.handle.slot));
    const Time begins = std::max(free_at, now_);
    if (begins > now_ + patience) {
      events_.emplace(now_ + patience, [this, id = leg.booking] { fleet_.finish(id, Outcome::cancelled, now_); });
      return;
    }
    free_at = begins + 1s;
    if (streamed_) events_.emplace(begins + 50ms, [this, id = leg.booking] { fleet_.first_token(id, now_); });
    events_.emplace(free_at, [this, number, id = leg.booking] {
      fleet_.finish(id, Outcome::ok, now_, {.output_tokens = 20});
      fates[number].took = now_ - fates[number].arrived;
      if (on_reply) on_reply(now_);
    });
  }

  TestFleet fleet_;
  bool streamed_;
  Time now_ = kStart;
  std::deque<Request> requests_;
  std::array<std::array<Time, 4>, 2> slots_{};
  std::multimap<Time, std::function<void()>> events_;
};

class Shedding : public testing::TestWithParam<std::tuple<const char*, bool>> {
 protected:
  SlottedFleet fleet{std::get<0>(GetParam()), std::get<1>(GetParam())};

  // Of the requests of the second half minute, those a second that took under three seconds.
  double goodput() const {
    const auto is_good = [](const SlottedFleet::Fate& fate) {
      return fate.arrived > kStart + 30s && fate.took.value_or(1h) < 3s;
    };
    return static_cast<double>(std::ranges::count_if(fleet.fates, is_good)) / 30;
  }
};

TEST_P(Shedding, NothingIsRefusedBelowCapacity) {
  fleet.offer(0.95);
  EXPECT_EQ(fleet.refused(), 0);
}

TEST_P(Shedding, GoodputHoldsAtTwiceTheCapacity) {
  fleet.offer(2);
  EXPECT_GT(goodput(), 0.85 * SlottedFleet::kCapacity);
}

TEST_P(Shedding, GoodputHoldsAtFiveTimesTheCapacity) {
  fleet.offer(5);
  EXPECT_GT(goodput(), 0.85 * SlottedFleet::kCapacity);
  Duration asked{};
  for (const SlottedFleet::Fate& fate : fleet.fates) asked += fate.retry_after.value_or(0s);
  EXPECT_GT(asked / fleet.refused(), 3s);  // Four seconds of work are refused each second.
}

TEST_P(Shedding, GoodputHoldsWhenClientsGiveUp) {
  fleet.patience = 3s;
  fleet.offer(2);
  EXPECT_GT(goodput(), 0.85 * SlottedFleet::kCapacity);
}

TEST_P(Shedding, TheLowestPriorityIsRefusedFirst) {
  fleet.offer(3, 10);
  EXPECT_GT(fleet.refused(), 600);
  const auto is_urgent_and_refused = [](const SlottedFleet::Fate& fate) {
    return fate.arrived > kStart + 30s && fate.priority < 0 && fate.retry_after;
  };
  EXPECT_EQ(std::ranges::count_if(fleet.fates, is_urgent_and_refused), 0);
}

TEST_P(Shedding, ABurstIsServed) {
  for (int i = 0; i < 200; ++i) fleet.send(kStart + i * 5ms);
  for (int i = 1; i < 200; ++i) fleet.send(kStart + 1s + i * 250ms);
  fleet.run_until(kStart + 1h);
  EXPECT_EQ(fleet.refused(), 0);
}

TEST_P(Shedding, ABatchClientThatWaitsForItsRepliesIsServed) {
  std::deque<Time> due(256, kStart);
  fleet.on_reply = [&](Time now) { due.push_back(now); };
  for (Time now = kStart; now < kStart + 2min; now += 10ms) {
    for (fleet.run_until(now); !due.empty(); due.pop_front()) fleet.send(now);
  }
  EXPECT_GT(fleet.fates.size(), 1000);
  EXPECT_EQ(fleet.refused(), 0);
}

TEST_P(Shedding, ARequestThatWouldMissItsDeadlineIsRefusedAtOnce) {
  for (int i = 0; i < 200; ++i) fleet.send(kStart);
  for (int i = 1; i < 40; ++i) fleet.send(kStart + i * 250ms);
  fleet.send(kStart + 10s, 0, 5min);
  EXPECT_EQ(fleet.refused(), 0);
  fleet.send(kStart + 10s, 0, 2s);
  EXPECT_EQ(fleet.refused(), 1);
}

TEST(BatchLimit, an_urgent_request_passes_a_batch_that_waits_in_the_router) {
  SlottedFleet fleet("least_delay", true, 4);
  for (int i = 0; i < 60; ++i) fleet.send(kStart, 9);
  fleet.send(kStart + 500ms, 0);
  fleet.run_until(kStart + 1h);
  EXPECT_LT(fleet.fates.back().took.value_or(1h), 3s);
  EXPECT_EQ(fleet.refused(), 0);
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

INSTANTIATE_TEST_SUITE_P(Each, Shedding,
                         testing::Combine(testing::Values("least_delay", "round_robin"), testing::Bool()));

}  // namespace
}  // namespace kvroute
