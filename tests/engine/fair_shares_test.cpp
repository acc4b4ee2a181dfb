#include <map>
#include <random>

#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// Workers that compute prompts one after the other, in the time that the default cost model gives them.
class SharedFleet {
 public:
  struct Team {
    std::string name;
    double load = 0;  // In fleets.
    std::uint32_t tokens = 2000;
    double weight = 1;
    std::uint64_t conversations = 0;  // If not 0, its prompts are so many over and over.
  };
  struct Result {
    std::vector<double> first_token_s;
    double work_s = 0;
    std::size_t refused = 0, hits = 0;

    double p99_s() {
      std::ranges::sort(first_token_s);
      return first_token_s.at(first_token_s.size() * 99 / 100);
    }
  };
  static constexpr double kSeconds = 60;

  SharedFleet(const std::string& strategy, std::size_t workers) : fleet_(strategy), free_at_(workers) {
    for (std::size_t i = 0; i < workers; ++i) fleet_.put(WorkerSpec{.id = std::to_string(i)});
  }

  std::map<std::string, Result> run(const std::vector<Team>& teams) {
    for (const Team& team : teams) {
      std::mt19937_64 random(hash64(team.name));
      std::exponential_distribution<double> gap(team.load * static_cast<double>(free_at_.size()) / work_s(team.tokens));
      for (double at_s = gap(random); at_s < kSeconds; at_s += gap(random))
        events_.emplace(kStart + from_seconds(at_s), [this, &team] { send(team); });
    }
    while (!events_.empty() || fleet_.held() != 0) {
      now_ = std::max(now_, std::min(fleet_.next_wake(), events_.empty() ? kNever : events_.begin()->first));
      if (!events_.empty() && events_.begin()->first <= now_) events_.extract(events_.begin()).mapped()();
      fleet_.process_queue(now_);
    }
    return results_;
  }

 private:
  static double work_s(std::uint32_t tokens) { return CostModel().prefill_s(0, tokens, 0); }

  void send(const Team& team) {
    const std::uint64_t number = requests_.size();
    const std::uint64_t content = hash64(team.name, team.conversations != 0 ? number % team.conversations : number);
    Request& request = requests_.emplace_back(prompt_of(team.tokens, content));
    std::tie(request.tenant, request.weight) = std::tie(team.name, team.weight);
    const OnRouted take = [this, &team, content, arrived = now_](Routed routed) {
      Result& result = results_[team.name];
      result.refused += std::holds_alternative<Refusal>(routed) ? 1 : 0;
      const auto* plan = std::get_if<Plan>(&routed);
      if (plan == nullptr) return;
      const bool is_hit = !cached_.emplace(plan->last().handle.slot, content).second;
      const double seconds = work_s(is_hit ? 1 : team.tokens);
      Time& free_at = free_at_.at(plan->last().handle.slot);
      free_at = std::max(free_at, now_) + from_seconds(seconds);
      result.hits += is_hit ? 1 : 0;
      result.first_token_s.push_back(to_seconds(free_at - arrived));
      if (free_at > kStart + 10s && free_at < kStart + from_seconds(kSeconds)) result.work_s += seconds;
      events_.emplace(free_at, [this, id = plan->last().booking] {
        fleet_.first_token(id, now_);
        fleet_.finish(id, Outcome::ok, now_, {.output_tokens = 0});
      });
    };
    take(fleet_.route(request, now_, take));
  }

  TestFleet fleet_;
  std::vector<Time> free_at_;
  Time now_ = kStart;
  std::deque<Request> requests_;
  std::set<std::pair<std::uint32_t, std::uint64_t>> cached_;
  std::multimap<Time, std::function<void()>> events_;
  std::map<std::string, Result> results_;
};

class Shares : public testing::TestWithParam<const char*> {};

TEST_P(Shares, AFullFleetIsSharedByWeightInSecondsAndNotInRequests) {
  auto results = SharedFleet(GetParam(), 4).run({{"short", 2, 1000, 1}, {"long", 2, 8000, 3}});
  EXPECT_NEAR(results["long"].work_s / results["short"].work_s, 3, 0.3);
  EXPECT_GT(results["long"].work_s + results["short"].work_s, 0.85 * 4 * (SharedFleet::kSeconds - 10));
}

TEST_P(Shares, OnlyTheFloodIsRefused) {
  auto results = SharedFleet(GetParam(), 2).run({{"quiet", 0.1}, {"flood", 5}});
  EXPECT_EQ(results["quiet"].refused, 0);
  EXPECT_GT(results["flood"].refused, results["flood"].first_token_s.size());
  EXPECT_LT(results["quiet"].p99_s(), 0.5);
  EXPECT_GT(results["flood"].work_s, 0.4 * 2 * (SharedFleet::kSeconds - 10));
}

TEST_P(Shares, NothingIsRefusedBelowCapacity) {
  auto results = SharedFleet(GetParam(), 2).run({{"quiet", 0.05}, {"busy", 0.8}});
  EXPECT_EQ(results["quiet"].refused + results["busy"].refused, 0);
  EXPECT_LT(results["busy"].p99_s(), 1.5);
}

TEST_P(Shares, ThousandsOfQuietTenantsCannotSwampTheFleet) {
  std::vector<SharedFleet::Team> teams;
  teams.reserve(2000);
  for (int i = 0; i < 2000; ++i) teams.push_back({std::to_string(i), 3.0 / 2000});
  SharedFleet::Result all;
  for (const auto& [name, result] : SharedFleet(GetParam(), 2).run(teams))
    std::ranges::copy(result.first_token_s, std::back_inserter(all.first_token_s));
  std::ranges::sort(all.first_token_s);
  EXPECT_LT(all.first_token_s.at(all.first_token_s.size() / 2), 3);
}

INSTANTIATE_TEST_SUITE_P(Strategies, Shares, testing::Values("least_delay", "least_inflight"));

TEST(Floods, HardlyDelayAQuietTenant) {
  for (const std::size_t workers : {2, 8}) {
    const double quiet_s = SharedFleet("least_delay", workers).run({{"quiet", 0.1}})["quiet"].p99_s();
    auto flooded = SharedFleet("least_delay", workers).run({{"quiet", 0.1}, {"flood", 5}});
    // One of two workers is too few for a quiet tenant whose own requests overlap.
    EXPECT_LT(flooded["quiet"].p99_s(), (workers == 2 ? 2 : 1.5) * quiet_s) << workers;
  }
}

TEST(Floods, LeaveConversationsWithTheirCaches) {
  auto results = SharedFleet("least_delay", 4).run({{"agents", 0.3, 8000, 1, 7}, {"flood", 5}});
  EXPECT_GT(results["agents"].hits, 0.9 * static_cast<double>(results["agents"].first_token_s.size()));
}

}  // namespace
}  // namespace kvroute
