#include "engine/plugin_host/faults.hpp"

#include <gtest/gtest.h>

#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

// A slow call of `tenant` in each `period`, between sound ones of `others`. Returns the time of the last.
Time be_slow(Faults& faults, const char* tenant, const char* others, Duration took, Duration period, int count) {
  Time now = kStart;
  for (int i = 0; i < count; ++i) {
    faults.note_sound(others, now += period);
    faults.note("slow", tenant, took, now);
    faults.note_sound(tenant, now);
  }
  return now;
}

TEST(Faults, slow_calls_count_by_their_share_of_the_time_though_none_follows_another) {
  Faults costly, rare, paused;
  EXPECT_TRUE(costly.quarantined_for("a", be_slow(costly, "a", "a", 400ms, 1s, 3)));
  EXPECT_FALSE(rare.quarantined(be_slow(rare, "a", "a", 400ms, 5s, 1000)));
  EXPECT_FALSE(paused.quarantined(be_slow(paused, "a", "a", 3s, 4s, 2)));
}

TEST(Faults, a_tenant_whose_calls_are_slow_is_quarantined_alone_and_for_a_while) {
  Faults faults;
  const Time now = be_slow(faults, "slow", "other", 400ms, 1s, 3);
  EXPECT_THAT(faults.quarantined_tenants(now), ElementsAre("slow"));
  EXPECT_TRUE(faults.is_too_costly_for("slow", now));
  EXPECT_FALSE(faults.quarantined_for("other", now));
  EXPECT_FALSE(faults.quarantined(now + 30s));
}

TEST(Faults, only_several_tenants_can_bring_about_a_quarantine_for_all) {
  Faults one, many;
  for (int i = 0; i < 100; ++i) {
    one.note("slow", "first", 400ms, kStart);
    many.note("slow", std::to_string(i % 50), 400ms, kStart);
  }
  EXPECT_FALSE(one.quarantined_for("newcomer", kStart));
  EXPECT_TRUE(many.quarantined_for("newcomer", kStart));
  EXPECT_FALSE(one.is_too_costly_for("first", kStart)) << "to refuse the only tenant would help nobody";
  one.note_sound("newcomer", kStart);
  EXPECT_TRUE(one.is_too_costly_for("first", kStart));
}

TEST(Faults, no_history_makes_a_tenant_without_faults_too_costly) {
  check_property([] {
    Faults faults;
    Time now = kStart;
    for (int i = 0; i < 400; ++i) {
      now += any_below(2000) * 1ms;
      if (any_below(4) == 0) faults.note_sound("innocent", now);
      faults.note("slow", std::to_string(any_below(300)), any_below(500) * 1ms, now);
      RC_ASSERT(!faults.is_too_costly_for("innocent", now));
    }
  });
}

}  // namespace
}  // namespace kvroute
