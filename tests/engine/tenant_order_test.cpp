#include "rig.hpp"

namespace kvroute {
namespace {

// Workers that compute prompts one after the other, in the time that the default cost model gives them.
constexpr Behaviour kSerial{.kind = Behaviour::Kind::slots, .slots = 1};

double prefill_s(std::uint32_t tokens) { return CostModel().prefill_s(0, tokens, 0); }

// `load` is in workers.
Clients team(std::string name, double load, std::uint32_t tokens = 2000, double weight = 1) {
  return {.tenant = std::move(name),
          .weight = weight,
          .per_s = load / prefill_s(tokens),
          .prompt_tokens = tokens,
          .reply_tokens = 1};
}

// That was done for the tenant between the tenth second and the sixtieth.
double work_s(const Rig& rig, const std::string& tenant) {
  double sum_s = 0;
  for (const Rig::Call& call : rig.calls) {
    const double ended_s = call.sent_s + call.reply_s.value_or(HUGE_VAL);
    if (call.request.tenant == tenant && ended_s > 10 && ended_s < 60) sum_s += prefill_s(call.request.prompt.size);
  }
  return sum_s;
}

std::size_t refused(const Rig& rig, const std::string& tenant) {
  return rig.count([&](const Rig::Call& call) { return call.refusal && call.request.tenant == tenant; });
}

class Shares : public testing::TestWithParam<const char*> {};

TEST_P(Shares, AFullFleetIsSharedByWeightInSecondsAndNotInRequests) {
  Rig rig(GetParam(), 4, kSerial);
  rig.run({team("short", 8, 1000, 1), team("long", 8, 8000, 3)});
  EXPECT_NEAR(work_s(rig, "long") / work_s(rig, "short"), 3, 0.3);
  EXPECT_GT(work_s(rig, "long") + work_s(rig, "short"), 0.85 * 4 * 50);
}

TEST_P(Shares, TheScaleOfTheWeightsDoesNotMatter) {
  for (const double scale : {0.001, 1000.0}) {
    Clients red = team("red", 0, 2000, scale), blue = team("blue", 0, 2000, 2 * scale);
    red.users = blue.users = 40;
    Rig rig(GetParam(), 2, kSerial);
    EXPECT_EQ(rig.run({red, blue}).refused(), 0);
    EXPECT_NEAR(work_s(rig, "blue") / work_s(rig, "red"), 2, 0.2);
  }
}

TEST_P(Shares, OnlyTheFloodIsRefusedAndItGetsWhatIsLeft) {
  for (const int workers : {2, 8}) {
    Rig rig(GetParam(), workers, kSerial);
    rig.run({team("quiet", 0.1 * workers), team("flood", 5 * workers)});
    EXPECT_EQ(refused(rig, "quiet"), 0);
    EXPECT_GT(refused(rig, "flood"), rig.calls.size() / 2);
    EXPECT_LT(rig.quantile(&Rig::Call::first_token_s, 0.95, "quiet"), 0.5);
    // It leaves one worker to the others.
    EXPECT_GT(work_s(rig, "flood"), 0.85 * (workers - 1) * 50) << workers;
  }
}

TEST_P(Shares, AQuietTenantPassesABatchThatWaitsForItsReplies) {
  for (const bool streamed : {true, false}) {
    Clients batch = team("batch", 0), quiet = team("quiet", 0.1);
    std::tie(batch.users, quiet.from_s, batch.streamed, quiet.streamed) = std::tuple(100, 5, streamed, streamed);
    Rig rig(GetParam(), 2, kSerial);
    EXPECT_EQ(rig.run({batch, quiet}).refused(), 0);
    EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 0.95, "quiet"), 0.1 * rig.quantile(&Rig::Call::reply_s, 0.5, "batch"));
  }
}

TEST_P(Shares, NothingIsRefusedBelowCapacity) {
  Rig rig(GetParam(), 2, kSerial);
  EXPECT_EQ(rig.run({team("quiet", 0.1), team("busy", 1.6)}).refused(), 0);
  EXPECT_LT(rig.quantile(&Rig::Call::first_token_s, 0.99, "busy"), 1.5);
}

TEST_P(Shares, ThousandsOfQuietTenantsCannotSwampTheFleet) {
  std::vector<Clients> teams;
  teams.reserve(2000);
  for (int i = 0; i < 2000; ++i) teams.push_back(team(std::to_string(i), 6.0 / 2000));
  EXPECT_LT(Rig(GetParam(), 2, kSerial).run(teams).quantile(&Rig::Call::first_token_s, 0.5), 3);
}

INSTANTIATE_TEST_SUITE_P(Strategies, Shares, testing::Values("least_delay", "least_inflight"));

TEST(Floods, HardlyDelayAQuietTenant) {
  for (const std::size_t workers : {2, 8}) {
    const auto size = static_cast<double>(workers);
    const auto p95_s = [&](std::vector<Clients> teams) {
      Rig rig("least_delay", workers, kSerial, {}, {.costs = CostModel()});
      return rig.run(std::move(teams)).quantile(&Rig::Call::first_token_s, 0.95, "quiet");
    };
    const Clients flood = team("flood", 5 * size);
    const double ratio = p95_s({team("quiet", 0.1 * size), flood}) / p95_s({team("quiet", 0.1 * size)});
    EXPECT_LT(ratio, 1.5) << workers;
  }
}

// Counts take a dozen requests to prove a flood, and what the engines were given by then cannot be passed.
TEST(Floods, AreKeptOutOfTheEnginesBeforeTheyAreProven) {
  constexpr std::uint32_t kTokens = 2200;
  const double one_s = prefill_s(kTokens);
  int delayed = 0;
  for (int seed = 0; seed < 200; ++seed) {
    Clients before = team("quiet", 0, kTokens), beside = before, flood = team(std::to_string(seed), 5 * 2, kTokens);
    before.users = beside.users = 1;
    std::tie(before.until_s, flood.from_s, flood.until_s) = std::tuple(0, 2, 2 + 4 * one_s);
    std::tie(beside.until_s, beside.from_s) = std::tuple(0, 2 + 2.5 * one_s);
    Rig rig("least_delay", 2, kSerial, {}, {.costs = CostModel()});
    delayed += rig.run({before, beside, flood}).quantile(&Rig::Call::first_token_s, 1, "quiet") > 1.5 * one_s ? 1 : 0;
  }
  EXPECT_LT(delayed, 25);  // In about one case of ten, chance leaves it unproven even after two rounds of prefills.
}

TEST(Floods, LeaveConversationsWithTheirCaches) {
  Clients agents = team("agents", 1.2, 8000);
  agents.conversations = 7;
  Rig rig("least_delay", 4, {});
  rig.run({agents, team("flood", 20)});
  const auto of_agents = [&](const Rig::Filter& filter) {
    return static_cast<double>(
        rig.count([&](const Rig::Call& call) { return call.request.tenant == "agents" && filter(call); }));
  };
  EXPECT_GT(of_agents([](const Rig::Call& call) { return call.cached_tokens > 7000; }),
            0.9 * of_agents([](const Rig::Call&) { return true; }));
}

}  // namespace
}  // namespace kvroute
