#include <gtest/gtest.h>

#include <random>

#include "base/files.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

RouterSettings shadowed(const std::string& serving, ShadowSpec shadow) {
  return {.pools = {{.strategy = {serving}, .shadow = std::move(shadow)}}};
}

// Prompts that often repeat, on a fleet whose load goes up and down. Returns the workers that have served them.
std::vector<std::string> play_traffic(TestFleet& fleet, int requests, int workers = 8) {
  for (int i = 0; i < workers; ++i) fleet.worker(std::to_string(i));
  std::mt19937 random(7);
  std::vector<BookingId> open;
  std::vector<std::string> served;
  for (Time now = kStart; std::ssize(served) < requests; now += 20ms) {
    const std::uint32_t tokens = 512 * (1 + random() % 16);
    const Leg leg = fleet.place(prompt_of(tokens, random() % 200), now);
    served.push_back(leg.worker->id);
    open.push_back(leg.booking);
    std::erase_if(open, [&](BookingId booking) {
      if (random() % 4 == 0) fleet.first_token(booking, now);
      if (random() % (4UL * workers) != 0) return false;
      fleet.finish(booking, Outcome::ok, now);
      return true;
    });
  }
  return served;
}

TEST(Shadows, one_is_asked_about_its_sample_and_changes_no_placement) {
  TestFleet plain("lmetric");
  const std::vector<std::string> served = play_traffic(plain, 200);
  for (const std::string& strategy : Catalog({}).strategies()) {
    SCOPED_TRACE(strategy);
    TestFleet fleet({}, shadowed("lmetric", {{strategy}, 0.25}));
    EXPECT_EQ(play_traffic(fleet, 200), served);
    EXPECT_NEAR(static_cast<double>(fleet.first_pool().shadow_stats.asked), 50, 2);
    EXPECT_EQ(fleet.first_pool().shadow->faults().count(), 0);
  }
}

TEST(Shadows, one_follows_the_placements_that_it_is_not_asked_about) {
  TestFleet fleet({}, shadowed("round_robin", {{"round_robin"}, 0.1}));
  play_traffic(fleet, 200);
  const ShadowStats& stats = fleet.first_pool().shadow_stats;
  EXPECT_GT(stats.asked, 15);
  EXPECT_EQ(stats.agreed, stats.asked);
  EXPECT_EQ(stats.own.reply.sum_s(), stats.serving.reply.sum_s());
}

TEST(Shadows, the_sample_is_not_in_step_with_a_strategy_that_takes_turns_and_a_fault_is_no_answer) {
  const auto agreement_of = [](const char* config) {
    TestFleet fleet({}, shadowed("round_robin", {{"scripted", config}}));
    play_traffic(fleet, 1000, 2);
    const ShadowStats& stats = fleet.first_pool().shadow_stats;
    return static_cast<double>(stats.agreed) / static_cast<double>(stats.asked);
  };
  EXPECT_NEAR(agreement_of(R"({"worker": 0})"), 0.5, 0.05);
  EXPECT_EQ(agreement_of(R"({"status": 1})"), 0);
}

TEST(Shadows, one_that_ignores_the_caches_is_predicted_to_be_slower) {
  TestFleet fleet({}, shadowed("lmetric", {{"random"}, 1}));
  play_traffic(fleet, 1000);
  const ShadowStats& stats = fleet.first_pool().shadow_stats;
  EXPECT_NEAR(static_cast<double>(stats.agreed) / 1000, 1.0 / 8, 0.04);
  EXPECT_GT(stats.own.first_token.sum_s(), 1.2 * stats.serving.first_token.sum_s());
  EXPECT_GT(stats.serving.reply.sum_s(), stats.serving.first_token.sum_s());
}

TEST(Shadows, lmetric_in_lua_makes_every_decision_as_in_cpp) {
  TestFleet native("lmetric");
  TestFleet script({"lmetric"}, {}, install_prefix() + "/share/kvroute/plugins/lmetric");
  ASSERT_NE(script.strategy().library().file().digest(), native.strategy().library().file().digest());
  EXPECT_EQ(play_traffic(script, 3000, 64), play_traffic(native, 3000, 64));
}

}  // namespace
}  // namespace kvroute
