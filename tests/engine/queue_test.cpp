#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// Routes requests that may wait, and notes the order in which they leave the queue.
struct Line {
  explicit Line(const std::string& strategy = "least_delay", const std::string& config = "{}", QueueSettings queue = {})
      : fleet(strategy, config, {.queue = queue}) {}

  // Its costs are stated, so least_delay holds requests for it from the start.
  Worker& worker(const std::string& id, std::vector<std::string> models = {}) {
    return fleet.put(WorkerSpec{.id = id, .models = std::move(models), .costs = CostModel()});
  }

  Routed send(const std::string& name, Request request, Time now = kStart) {
    Routed routed = fleet.route(requests.emplace_back(std::move(request)), now, [this, name](Routed late) {
      left.push_back(name);
      results.emplace(name, std::move(late));
    });
    fleet.process_queue(now);
    return routed;
  }
  bool holds(const std::string& name, Request request, Time now = kStart) {
    return std::holds_alternative<Held>(send(name, std::move(request), now));
  }
  void start(const Routed& routed, Time now) {
    fleet.first_token(std::get<Plan>(routed).last().booking, now);
    fleet.process_queue(now);
  }

  TestFleet fleet;
  std::deque<Request> requests;
  std::vector<std::string> left;
  std::map<std::string, Routed> results;
};

TEST(Queue, a_short_prompt_passes_a_long_one) {
  Line line;
  line.worker("a");
  const Routed first = line.send("first", prompt_of(30'000, 1));
  EXPECT_TRUE(line.holds("long", prompt_of(30'000, 2)));
  EXPECT_TRUE(line.holds("short", prompt_of(5000, 3)));
  line.start(first, kStart + 1s);
  EXPECT_THAT(line.left, ElementsAre("short"));
}

TEST(Queue, costs_that_are_only_assumed_hold_nothing) {
  for (const bool streamed : {true, false}) {
    Line line;
    line.fleet.worker("a");
    for (std::uint64_t i = 0; i < 20; ++i) {
      Request request = prompt_of(100'000, i);
      request.streamed = streamed;
      EXPECT_FALSE(line.holds("long", request));
    }
  }
}

TEST(Queue, a_worker_gets_its_next_request_before_it_runs_dry) {
  Line line;
  line.worker("a");
  for (std::uint64_t i = 0; i < 4; ++i) EXPECT_FALSE(line.holds("small", prompt_of(500, i)));
  line.send("long", prompt_of(10'000, 8));
  EXPECT_TRUE(line.holds("next", prompt_of(500, 9)));

  Line single;
  single.worker("a");
  single.send("long", prompt_of(10'000, 1));
  EXPECT_TRUE(single.holds("next", prompt_of(500, 2)));
  const double prefill_s = CostModel().prefill_s(0, 10'000, 0);
  EXPECT_NEAR(to_seconds(single.fleet.next_wake() - kStart), prefill_s * (1 - 0.2048) - CostModel().lag_s, 1e-6);
  single.fleet.process_queue(single.fleet.next_wake() + 1ms);
  EXPECT_THAT(single.left, ElementsAre("next"));
}

TEST(Queue, no_request_waits_behind_a_prefill_whose_end_cannot_be_seen) {
  Line line;
  line.worker("a");
  Request unseen = prompt_of(100'000, 1);
  unseen.streamed = false;
  line.send("unseen", unseen);
  EXPECT_FALSE(line.holds("next", prompt_of(500, 2)));
}

TEST(Queue, a_plugin_that_always_defers_delays_a_request_by_the_longest_wait_at_most) {
  Line line("scripted", R"({"action":2})", {.max_wait = 2s, .max_length = 300});
  line.worker("a");
  const Held withdrawn = std::get<Held>(line.send("withdrawn", {}));
  for (int i = 1; i < 300; ++i) EXPECT_TRUE(line.holds(std::to_string(i), {}));
  EXPECT_EQ(std::get<Refusal>(line.send("over the limit", {})).reason, Refusal::Reason::queue_full);
  EXPECT_TRUE(line.fleet.withdraw(withdrawn, kStart));
  line.fleet.process_queue(kStart + 1s);
  EXPECT_TRUE(line.left.empty());
  while (line.fleet.next_wake() == kStart + 2s) line.fleet.process_queue(kStart + 2s);
  EXPECT_EQ(line.left.size(), 299);
  EXPECT_EQ(line.fleet.bookings(), 299);
  EXPECT_EQ(line.fleet.next_wake(), kNever);
}

TEST(Queue, follows_the_fleet) {
  Line line;
  const WorkerHandle a = line.worker("a").handle;
  line.send("first", prompt_of(100'000, 1));
  line.send("second", prompt_of(100'000, 2));
  line.send("third", prompt_of(110'000, 3));
  const WorkerHandle b = line.worker("b").handle;
  line.fleet.process_queue(kStart);
  EXPECT_EQ(std::get<Plan>(line.results.at("second")).last().worker->id, "b");
  line.fleet.remove(a, kStart);
  line.fleet.remove(b, kStart);
  line.fleet.process_queue(kStart);
  EXPECT_TRUE(std::holds_alternative<Refusal>(line.results.at("third")));
}

TEST(Queue, a_long_line_keeps_every_worker_busy_for_a_few_offers_each) {
  Line line("least_delay", "{}", {.max_wait = 1h});
  std::map<BookingId, Time> running;  // With when each prefill ends.
  std::map<std::string, Time> free_at;
  const Duration prefill = from_seconds(CostModel().prefill_s(0, 10'000, 0));
  Time now = kStart;
  const auto run = [&](const Leg& leg) {
    Time& end = free_at[leg.worker->id];
    running[leg.booking] = end = std::max(end, now) + prefill;
  };
  for (int i = 0; i < 8; ++i) line.worker(std::to_string(i));
  for (int i = 0; i < 1000; ++i) {
    if (const Routed routed = line.send(std::to_string(i), prompt_of(10'000, i)); routed.index() == 0)
      run(std::get<Plan>(routed).last());
  }
  const std::uint64_t offers_before = line.fleet.first_pool().stats->decision.count();
  for (std::size_t dispatched = 0; dispatched < 800;) {
    const auto next = std::ranges::min_element(running, {}, [](const auto& each) { return each.second; });
    now = std::min(next->second, line.fleet.next_wake());
    if (now == next->second) {
      line.fleet.first_token(next->first, now);
      line.fleet.finish(running.extract(next).key(), Outcome::ok, now);
    }
    line.fleet.process_queue(now);
    for (; dispatched < line.left.size(); ++dispatched)
      run(std::get<Plan>(line.results.at(line.left[dispatched])).last());
  }
  EXPECT_LT(now - kStart, 102 * prefill);
  EXPECT_LT(line.fleet.first_pool().stats->decision.count() - offers_before, 8 * 800);
}

TEST(Queue, a_long_line_for_one_model_does_not_block_another) {
  Line line;
  line.worker("a", {"a"});
  line.worker("b", {"b"});
  const auto asking = [](const char* model, std::uint32_t tokens, std::uint64_t content) {
    Request request = prompt_of(tokens, content);
    request.model = model;
    return request;
  };
  line.send("a", asking("a", 100'000, 0));
  for (std::uint64_t i = 1; i < 100; ++i) line.send("a", asking("a", 1000, i));
  const Routed blocking = line.send("b", asking("b", 100'000, 0));
  EXPECT_TRUE(line.holds("last", asking("b", 50'000, 1)));
  line.start(blocking, kStart + 1ms);
  EXPECT_THAT(line.left, ElementsAre("last"));
}

}  // namespace
}  // namespace kvroute
