// The defaults must never be worse than a plain router: wherever round_robin keeps up, they refuse nothing, and their
// replies take about as long.
#include "rig.hpp"

namespace kvroute {
namespace {

using WorkerKindOf = Behaviour::Kind;

void expect_no_harm(const std::string& name, std::size_t workers, const Behaviour& does,
                    const std::vector<Clients>& clients, const WorkerSpec& spec = {}) {
  Rig ours("least_delay", workers, does, {}, spec), turns("round_robin", workers, does, {.shedding = {false}}),
      fewest("least_inflight", workers, does, {.shedding = {false}});
  std::vector<Clients> plain = clients;
  for (Clients& each : plain) each.weight = 0;
  EXPECT_EQ(ours.run(clients).refused(), 0) << name;
  turns.run(plain);
  fewest.run(plain);
  for (const double share : {0.5, 0.95}) {
    const double took_s = ours.quantile(&Rig::Call::reply_s, share),
                 turns_s = turns.quantile(&Rig::Call::reply_s, share),
                 fewest_s = fewest.quantile(&Rig::Call::reply_s, share);
    // A closed loop's mean time is fixed by the throughput. round_robin has a lower median only by piling its users up
    // on one worker, which no router that balances does.
    const bool may_pile_up = share == 0.5 && clients.front().users != 0;
    const double plain_s = may_pile_up ? std::max(turns_s, fewest_s) : turns_s;
    EXPECT_LT(took_s, 1.1 * plain_s) << name << " at " << share;
  }
}

// The slowness of the workers, and how they serve.
class Harm : public testing::TestWithParam<std::tuple<double, int>> {};

TEST_P(Harm, the_defaults_do_none) {
  constexpr std::size_t kWorkers = 3, kUsers = 24;
  constexpr double kRequests = 800;
  const auto [slowness, serving] = GetParam();
  const std::array behaviours = {Behaviour{WorkerKindOf::batching, slowness},
                                 Behaviour{WorkerKindOf::slots, slowness, 1},
                                 Behaviour{WorkerKindOf::slots, slowness, 0}};
  const std::map<std::string, Clients> kinds = {
      {"streams", {.vary = true}},
      {"whole replies", {.streamed = false, .vary = true}},
      {"embeddings", {.streamed = false, .prompt_tokens = 16'000, .reply_tokens = 1, .vary = true}},
      {"reranking", {.streamed = false, .prompt_tokens = 3000, .reply_tokens = 1, .vary = true}}};
  for (auto [kind, closed] : kinds) {
    Behaviour does = behaviours.at(serving);
    std::tie(closed.users, closed.join_s, closed.until_s) = std::tuple(kUsers, slowness, 20 * slowness);
    Rig trial("round_robin", kWorkers, does);
    const double per_s = kUsers / trial.run({closed}).quantile(&Rig::Call::reply_s, 0.5);
    closed.until_s = kRequests / per_s;
    Clients open = closed;
    std::tie(open.users, open.per_s) = std::tuple(0, 0.7 * per_s);

    for (const bool is_telling : {true, false}) {
      does.has_metrics = does.has_usage = is_telling;
      for (const Clients& all : {open, closed}) {
        const std::string name = fmt::format("{} {} {}, {} loop, {} metrics and usage", slowness, serving, kind,
                                             all.users == 0 ? "open" : "closed", is_telling ? "with" : "without");
        expect_no_harm(name, kWorkers, does, {all});
        Clients red = all;
        std::tie(red.tenant, red.weight, red.per_s, red.users) = std::tuple("red", 1, all.per_s / 2, all.users / 2);
        Clients blue = red;
        blue.tenant = "blue";
        expect_no_harm(name + ", two tenants", kWorkers, does, {red, blue});
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Harm, testing::Combine(testing::Values(0.05, 1, 50), testing::Values(0, 1, 2)));

Behaviour overlapping(double first_token_s, double reply_s, double jitter = 0) {
  return {.kind = WorkerKindOf::fixed_times, .first_token_s = first_token_s, .reply_s = reply_s, .jitter = jitter};
}

TEST(HarmAtScale, latency_that_overlaps_is_no_queue) {
  for (const double weight : {0, 1}) {
    expect_no_harm("slow whole replies", 1, overlapping(4, 4),
                   {{.weight = weight, .per_s = 40, .until_s = 20, .streamed = false, .prompt_tokens = 8000}});
    expect_no_harm("a hosted API", 1, overlapping(0.6, 1), {{.weight = weight, .per_s = 20, .until_s = 20}});
    expect_no_harm("three workers", 3, overlapping(0.5, 0.5), {{.weight = weight, .per_s = 60, .until_s = 20}});
    expect_no_harm("quick replies", 1, overlapping(0.03, 0.03),
                   {{.weight = weight, .per_s = 120, .until_s = 10, .streamed = false}});
    expect_no_harm("a burst", 2, overlapping(0.5, 0.5),
                   {{.weight = weight, .users = 60, .until_s = 0, .streamed = false, .prompt_tokens = 30'000}});
    for (const bool streamed : {true, false}) {
      expect_no_harm("replies of 1 to 60 s", 2, overlapping(0.3, 1, 59),
                     {{.weight = weight, .per_s = 20, .until_s = 120, .streamed = streamed}});
      expect_no_harm("a step in the load", 2, overlapping(0.5, 2, 1),
                     {{.tenant = "quiet", .weight = weight, .per_s = 1, .streamed = streamed},
                      {.tenant = "busy", .weight = weight, .per_s = 50, .from_s = 20, .streamed = streamed}});
    }
  }
}

// The stated costs make the workers count as queueing from the start, rightly or not.
TEST(HarmAtScale, a_busy_tenant_beside_a_quiet_one_is_no_flood) {
  const auto expect = [](const std::string& name, const Behaviour& does, Clients busy) {
    std::tie(busy.tenant, busy.weight, busy.from_s) = std::tuple("busy", 1, 2);
    const Clients quiet{.tenant = "quiet", .weight = 1, .users = 1, .think_s = 10, .until_s = busy.until_s};
    expect_no_harm(name, 2, does, {busy, quiet}, {.costs = CostModel()});
  };
  for (const std::uint32_t tokens : {200, 2000, 8000}) {
    for (const auto& [kind, does] : {std::pair("batching", Behaviour()), {"overlapping", overlapping(0.2, 1)}}) {
      const std::string name = fmt::format("{}, {} tokens", kind, tokens);
      expect(name + ", closed", does, {.users = 8, .until_s = 30, .prompt_tokens = tokens, .vary = true});
      expect(name + ", open", does,
             {.per_s = 1 / CostModel().prefill_s(0, tokens + 500, 0),
              .until_s = 30,
              .prompt_tokens = tokens,
              .vary = true});
    }
  }
}

// A burst cannot be told from the start of a flood, so this compares it with the same burst and no tenants.
TEST(HarmAtScale, small_bursts_beside_a_quiet_tenant_are_hardly_slowed) {
  for (const std::uint32_t tokens : {200, 2000, 8000}) {
    const auto took_s = [&](double weight, double share) {
      std::vector<Clients> all = {{.tenant = "quiet", .weight = weight, .users = 1, .think_s = 10, .until_s = 300}};
      Clients burst{
          .tenant = "busy", .weight = weight, .users = 8, .until_s = 0, .prompt_tokens = tokens, .vary = true};
      for (int i = 1; i <= 30; ++i) all.emplace_back(burst).from_s = 10 * i;
      return Rig("least_delay", 2, {}, {}, {.costs = CostModel()})
          .run(all)
          .quantile(&Rig::Call::reply_s, share, "busy");
    };
    for (const double share : {0.5, 0.95}) EXPECT_LT(took_s(1, share), 1.1 * took_s(0, share)) << tokens;
  }
}

TEST(HarmAtScale, a_hosted_api_that_becomes_slower_is_not_overloaded) {
  for (const bool streamed : {true, false}) {
    Rig rig("least_delay", 1, overlapping(0.5, 0.5, 0.2));
    rig.at(20, [&] { rig.does.slowness = 8; });
    EXPECT_EQ(rig.run({{.per_s = 20, .streamed = streamed}}).refused(), 0);
    EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 0.95), 1.1 * 4.8) << streamed;
  }
}

TEST(HarmAtScale, latency_that_drifts_up_is_no_overload) {
  for (const bool streamed : {true, false}) {
    Rig rig("least_delay", 2, overlapping(0.25, 0.25, 2));
    for (int second = 1; second <= 25; ++second)
      rig.at(second, [&rig, second] { rig.does.slowness = 1 + 0.4 * second; });
    EXPECT_EQ(rig.run({{.per_s = 15, .streamed = streamed}}).refused(), 0) << streamed;
    EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 0.5), 1.1 * 5.5) << streamed;
  }
}

TEST(HarmAtScale, a_slow_spell_leaves_no_limit_behind) {
  for (const int variant : {0, 1, 2, 3, 4, 5, 6, 7}) {
    for (const double spell_s : {3, 5, 7, 12}) {
      Behaviour does = overlapping(0.25, 0.25);
      std::tie(does.slots, does.has_metrics) = std::tuple(8, (variant & 1) != 0);
      Rig rig("least_delay", 2, does);
      rig.at(10, [&] { rig.does.slowness = 16; });
      rig.at(10 + spell_s, [&] { rig.does.slowness = 1; });
      rig.run({{.weight = (variant & 2) != 0 ? 1.0 : 0.0, .per_s = 20, .until_s = 90, .streamed = (variant & 4) != 0}});
      const auto later = [&](const Rig::Filter& filter) {
        return rig.count([&](const Rig::Call& call) { return call.sent_s > 10 + spell_s + 15 && filter(call); });
      };
      EXPECT_EQ(later([](const Rig::Call& call) { return call.refusal.has_value(); }), 0) << variant << " " << spell_s;
      EXPECT_LT(later([](const Rig::Call& call) { return call.reply_s > 0.5; }), 20) << variant << " " << spell_s;
      // While it lasts, it is a real overload at five times the capacity, and a longer one is shed.
      EXPECT_TRUE(spell_s > 3 || rig.refused() == 0) << variant;
    }
  }
}

TEST(HarmAtScale, a_burst_beyond_a_tenants_max_queued_goes_to_the_workers) {
  Behaviour does = overlapping(0.4, 0.4);
  does.slots = 32;
  Rig rig("least_delay", 2, does, {}, {.capacity = 32});
  EXPECT_EQ(rig.run({{.tenant = "only", .users = 1500, .join_s = 3, .until_s = 0, .streamed = false}}).refused(), 0);
}

TEST(HarmAtScale, stated_costs_that_are_wrong_hold_nothing_for_long) {
  for (const bool streamed : {true, false}) {
    Rig rig("least_delay", 2, overlapping(0.2, 0.2), {}, {.costs = CostModel()});
    EXPECT_EQ(rig.run({{.per_s = 40, .streamed = streamed, .prompt_tokens = 20'000}}).refused(), 0);
    EXPECT_LT(rig.quantile(&Rig::Call::reply_s, 0.95), 0.22) << streamed;
  }
}

}  // namespace
}  // namespace kvroute
