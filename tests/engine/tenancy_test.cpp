#include <regex>

#include "engine/tenancy/accounts.hpp"
#include "engine/tenancy/model_names.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

TEST(Globs, MatchAsTheirRegularExpressionsDo) {
  check_property([] {
    const auto pattern = *rc::gen::resize(7, rc::gen::container<std::string>(rc::gen::element('a', 'b', '*')));
    const auto text = *rc::gen::resize(7, rc::gen::container<std::string>(rc::gen::element('a', 'b')));
    const std::regex expression(std::regex_replace(pattern, std::regex(R"(\*)"), ".*"));
    RC_ASSERT(matches_glob(pattern, text) == std::regex_match(text, expression));
  });
}

TEST(ModelRules, AnExactNameBeatsTheLongestGlob) {
  const ModelNames names({{"*", {{{"any"}}}}, {"claude-*", {{{"glob"}}}}, {"claude-3", {{{"exact"}}}}});
  for (const auto& [name, model] : {std::pair("x", "any"), {"claude-4", "glob"}, {"claude-3", "exact"}})
    EXPECT_THAT(names.find(name)->order(name, 0), ElementsAre(model));
}

TEST(ModelRules, ANameMayStandForAnotherAndTwoModelsForEachOther) {
  const ModelNames names({{"a", {.fallback = {"b"}}}, {"b", {.fallback = {"a"}, .wait = 5s}}, {"chat", {{{"b"}}}}});
  EXPECT_THAT(names.find("a")->order("a", 0), ElementsAre("a", "b"));
  EXPECT_THAT(names.find("chat")->order("chat", 0), ElementsAre("b", "a"));
  EXPECT_EQ(names.find("chat")->wait, 5s);
  EXPECT_EQ(names.find("a")->wait, 0s);
}

TEST(ModelRules, ASideWithNoWeightBringsNoFallback) {
  const ModelNames names({{"a", {.fallback = {"secret"}}}, {"chat", {{{"a", 0}, {"b", 1}}}}});
  EXPECT_THAT(names.find("chat")->order("chat", 0), ElementsAre("b"));
}

TEST(ModelRules, ASplitFollowsItsWeightsAndANewWeightMovesConversationsOneWay) {
  const ModelRule before{{{"old", 90}, {"new", 10}}}, after{{{"old", 50}, {"new", 50}}};
  int were_new = 0, are_new = 0;
  for (std::uint64_t conversation = 0; conversation < 10'000; ++conversation) {
    const bool was_new = before.order("", conversation)[0] == "new", is_new = after.order("", conversation)[0] == "new";
    EXPECT_TRUE(is_new || !was_new);
    were_new += was_new ? 1 : 0;
    are_new += is_new ? 1 : 0;
  }
  EXPECT_NEAR(were_new, 1000, 100);
  EXPECT_NEAR(are_new, 5000, 150);
}

constexpr TokenBudgets::Account kTeam{"team", 600};

TEST(Budgets, ARefusalSaysWhenTheTokensWillBeThere) {
  TokenBudgets budgets;
  EXPECT_EQ(budgets.take(kTeam, {500}, kStart).remaining, 100);
  const TokenBudgets::Verdict refused = budgets.take(kTeam, {200}, kStart);
  EXPECT_EQ(std::tuple(refused.is_granted, refused.retry_after, refused.reset), std::tuple(false, 10s, 50s));
  EXPECT_TRUE(budgets.take(kTeam, {200}, kStart + 10s).is_granted);
  budgets.correct(kTeam, -150, kStart + 10s);
  EXPECT_EQ(budgets.take(kTeam, {0}, kStart + 10s).remaining, 150);
}

TEST(Budgets, MoreThanAMinutesTokensAreGrantedOnceAndPaidOff) {
  TokenBudgets budgets;
  EXPECT_EQ(budgets.take(kTeam, {1200}, kStart).taken, 600);
  budgets.correct(kTeam, 600, kStart);
  EXPECT_EQ(budgets.take(kTeam, {600}, kStart).retry_after, 120s);
}

TEST(Budgets, AReplyIsTakenToBeAsLongAsTheTenantsUsuallyAre) {
  constexpr TokenBudgets::Account kLarge{"team", 1'000'000};
  TokenBudgets budgets;
  EXPECT_EQ(budgets.take(kLarge, {10, 2, 128'000}, kStart).taken, 10 + (2 * 256));
  for (int i = 0; i < 50; ++i) budgets.note_reply(kLarge, 3000, kStart);
  EXPECT_EQ(budgets.take(kLarge, {10, 1, 128'000}, kStart).taken, 3010);
  EXPECT_EQ(budgets.take(kLarge, {10, 1, 20}, kStart).taken, 30);
}

// Each router hears of the others' charges every 20 ms.
TEST(Budgets, FourRoutersHoldOneLimitTogether) {
  constexpr TokenBudgets::Account kLarge{"team", 600'000};
  std::array<TokenBudgets, 4> routers;
  double granted = 0;
  for (Time now = kStart; now < kStart + 5min; now += 20ms) {
    for (TokenBudgets& each : routers) {
      for (const TokenBudgets::Charge& charge : each.take_charges(true)) {
        for (TokenBudgets& other : routers) {
          if (&other != &each) other.apply(charge, now);
        }
      }
    }
    for (TokenBudgets& each : routers) granted += each.take(kLarge, {2000}, now).is_granted ? 2000 : 0;
  }
  EXPECT_NEAR(granted, 6 * 600'000, 4 * 2000);
}

TEST(UsageRows, WhatClientsHaveNamedIsNoLabelAndTheSumsStay) {
  UsageSeries series;
  for (std::size_t i = 0; i < 2 * UsageSeries::kMaxRows; ++i) {
    series.add({"claimed" + std::to_string(i)}, {"m", true}, Tally::of({.requests = 1}));
    series.add({"listed" + std::to_string(i), true}, {"m", true}, Tally::of({.requests = 1}));
  }
  EXPECT_EQ(series.rows().size(), UsageSeries::kMaxRows + 1);
  Tally sum;
  for (const UsageSeries::Row& row : series.rows()) {
    EXPECT_FALSE(row.tenant.starts_with("claimed"));
    sum += row.tally;
  }
  EXPECT_EQ(sum[Tally::requests], 4 * UsageSeries::kMaxRows);
}

}  // namespace
}  // namespace kvroute
