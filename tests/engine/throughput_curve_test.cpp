#include "registry/estimates/throughput_curve.hpp"

#include "rig.hpp"

namespace kvroute {
namespace {

// Adds samples in which a worker with so many open requests answers so many a second.
void show(ThroughputCurve& curve, std::uint32_t open, double per_s, int samples, Time began = kStart) {
  const auto work = static_cast<double>(open);
  for (int i = 0; i < samples; ++i) curve.add({open, work, work / per_s, began}, 0, 2);
}

TEST(ThroughputCurve, a_limit_stands_while_the_level_above_is_measured_anew) {
  ThroughputCurve curve;
  show(curve, 8, 8, 8);
  show(curve, 16, 8, 8);
  ASSERT_EQ(curve.full_at(), 8);
  const Time later = kStart + std::chrono::seconds(1);
  curve.doubt(later);
  show(curve, 16, 8, 1, later);
  EXPECT_EQ(curve.limit(), 8);
  EXPECT_TRUE(curve.is_in_doubt());
  show(curve, 16, 16, 3, later);
  EXPECT_EQ(curve.limit(), std::nullopt);
}

TEST(ThroughputCurve, levels_that_a_steep_rise_has_passed_by_are_tried) {
  ThroughputCurve curve;
  show(curve, 32, 8, 8);
  for (int round = 0; round < 100; ++round) {
    const std::uint32_t open = curve.full_at().value_or(16);
    show(curve, open, 2.0 * std::min(open, 4U), 4);
  }
  EXPECT_EQ(curve.limit(), 4);
}

TEST(ThroughputCurve, what_a_slow_spell_has_left_is_no_evidence) {
  ThroughputCurve curve;
  show(curve, 4, 2, 8);
  show(curve, 8, 2, 8);
  ASSERT_EQ(curve.busy_at(0, false), 4);
  const Time later = kStart + std::chrono::seconds(1);
  curve.doubt(later);
  show(curve, 4, 16, 8, later);
  EXPECT_EQ(curve.limit(), std::nullopt);
  EXPECT_EQ(curve.busy_at(0, false), std::nullopt);
}

// Four slots answer six requests in two waves, which looks no better than three requests in one.
TEST(ThroughputCurve, a_level_that_reads_low_does_not_lower_the_limit) {
  ThroughputCurve curve;
  show(curve, 3, 6, 8);
  show(curve, 4, 8, 8);
  show(curve, 6, 6, 8);
  EXPECT_EQ(curve.limit(), 4);
}

// Pairs of requests that take twice as long as one alone, in order or not.
TEST(ThroughputCurve, a_limit_is_a_number_of_slots_only_if_requests_wait_their_turn) {
  for (const bool passes : {false, true}) {
    ThroughputCurve curve;
    Unanswered worker;
    Time now = kStart;
    for (int round = 0; round < 16; ++round) {
      Passage earlier(worker, 1, now), later(worker, 1, now);
      if (!passes || round % 4 != 0) earlier.end(worker, true, now + std::chrono::seconds(1));
      now += std::chrono::seconds(2);
      curve.add(later.end(worker, true, now).value_or(ThroughputCurve::Sample()), 0, 1);
      earlier.end(worker, true, now);
      show(curve, 1, 1, 1);
    }
    EXPECT_EQ(curve.limit(), 1);
    EXPECT_EQ(curve.slots(), passes ? std::nullopt : std::optional(1U));
  }
}

// With such long prompts and short replies, both kinds answer in order and gain nothing from a second request. But
// only on one of them does a reply that is being written hold up the next prompt.
TEST(ThroughputCurve, an_engine_that_batches_streams_is_not_taken_for_one_slot) {
  for (const std::uint32_t reply_tokens : {4, 8}) {
    for (const Behaviour::Kind kind : {Behaviour::Kind::batching, Behaviour::Kind::slots}) {
      Rig rig("least_delay", 2, {.kind = kind, .slots = 1}, {}, {.costs = CostModel()});
      int with_slots = 0;
      const auto look = [&] {
        for (const auto& [model, estimates] : rig.fleet.registry().estimates(0))
          with_slots += estimates.replies.slots() ? 1 : 0;
      };
      for (int second = 1; second < 60; ++second) rig.at(second, look);
      rig.run({{.tenant = "a",
                .per_s = 0.8 / CostModel().prefill_s(0, 6000, 0),
                .prompt_tokens = 6000,
                .reply_tokens = reply_tokens}});
      EXPECT_TRUE(kind == Behaviour::Kind::slots ? with_slots > 30 : with_slots == 0) << with_slots;
    }
  }
}

}  // namespace
}  // namespace kvroute
