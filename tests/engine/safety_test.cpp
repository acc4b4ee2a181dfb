// Pools, tenants, ejection and the retry budget, on a clock of our own.
#include <gtest/gtest.h>

#include "engine/admission/router.hpp"
#include "engine/pipeline/retry_budget.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr Time kNow = Time() + 1h;

Router two_pools(double canary_weight) {
  return {Catalog({}), {.pools = {{"stable", 95, {"round_robin"}}, {"canary", canary_weight, {"round_robin"}}}}};
}

Leg serve(Router& router, const Request& request, Outcome outcome = Outcome::ok, Time now = kNow) {
  Leg leg = std::get<Plan>(router.route(request, now)).last();
  router.finish(leg.booking, outcome, now, {}, outcome == Outcome::failed ? Blame::worker : Blame::nobody);
  return leg;
}

TEST(Pools, WeightsShareOutConversationsAndRaisingOneMovesNoneOutOfIt) {
  Router small = two_pools(5), large = two_pools(50);
  for (Router* router : {&small, &large}) {
    router->put(WorkerSpec{.id = "a", .pool = "stable"});
    router->put(WorkerSpec{.id = "b", .pool = "canary"});
  }
  int canaries = 0;
  for (int i = 0; i < 10'000; ++i) {
    const Request request{.session = std::to_string(i)};
    if (serve(small, request).pool != "canary") continue;
    ++canaries;
    EXPECT_EQ(serve(large, request).worker->id, "b");
  }
  EXPECT_NEAR(canaries, 500, 75);
}

TEST(Ejection, FiveFailuresInARowEjectButNeverTheLastWorker) {
  Router router(Catalog({}), {.strategy = {"round_robin"}});
  const Worker& a = router.put(WorkerSpec{.id = "a"});
  const Worker& b = router.put(WorkerSpec{.id = "b"});
  for (int i = 0; i < 8; ++i) serve(router, {}, Outcome::failed);
  EXPECT_TRUE(a.usable(kNow) && b.usable(kNow));
  for (int i = 0; i < 50; ++i) serve(router, {}, Outcome::failed);
  EXPECT_NE(a.usable(kNow), b.usable(kNow));
  EXPECT_TRUE(a.usable(kNow + 6s) && b.usable(kNow + 6s));
}

TEST(Ejection, ASlowStartGrowsToAFullShare) {
  Router router(Catalog({}), {.strategy = {"random"}, .health = {.slow_start = 100s}});
  router.put(WorkerSpec{.id = "old"});
  router.update(router.put(WorkerSpec{.id = "new"}).handle, update::Restarted{}, kNow);
  const auto share_at = [&](Time now) {
    int count = 0;
    for (int i = 0; i < 2000; ++i) count += serve(router, {}, Outcome::ok, now).worker->id == "new" ? 1 : 0;
    return count / 2000.0;
  };
  EXPECT_LT(share_at(kNow), 0.1);
  EXPECT_NEAR(share_at(kNow + 100s), 0.5, 0.05);
}

TEST(RetryBudget, HasAFloorAndAShareOfTheRequests) {
  RetryBudget budget;
  const auto all_at = [&](std::uint64_t requests, Time now) {
    int count = 0;
    while (budget.take({.budget = 0.25}, requests, now)) ++count;
    return count;
  };
  EXPECT_EQ(all_at(0, kNow), 100);
  EXPECT_EQ(all_at(0, kNow + 1s), 10);
  EXPECT_EQ(all_at(1000, kNow + 1s), 250);
}

}  // namespace
}  // namespace kvroute
