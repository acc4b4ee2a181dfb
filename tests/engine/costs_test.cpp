#include "bench/model/profiles.hpp"
#include "registry/estimates/cost_fit.hpp"
#include "rig.hpp"

namespace kvroute {
namespace {

void expect_costs_near(const CostModel& got, const CostModel& truth, double share) {
  EXPECT_NEAR(got.step_s, truth.step_s, share * truth.step_s);
  EXPECT_NEAR(got.token_s, truth.token_s, share * truth.token_s);
  EXPECT_NEAR(got.context_s, truth.context_s, share * truth.context_s);
  // Some hardware has next to none of these two.
  EXPECT_NEAR(got.attention_s, truth.attention_s, share * std::max(truth.attention_s, truth.token_s / 100'000));
  EXPECT_NEAR(got.decode_s, truth.decode_s, share * std::max(truth.decode_s, truth.step_s / 200));
}

TEST(CostFit, it_finds_every_cost_of_any_hardware_though_a_fifth_of_the_times_are_far_too_long) {
  for (const bench::NamedProfile& hardware : bench::kNamedProfiles) {
    SCOPED_TRACE(hardware.name);
    std::mt19937_64 random(hash64(hardware.name));
    const auto between = [&](double low, double high) { return std::uniform_real_distribution(low, high)(random); };
    CostModel truth = hardware.costs;
    truth.prompt_s = 3e-6;
    std::vector<CostSample> samples(300);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      CostSample& sample = samples[i];
      const double tokens = std::exp2(between(5, 16)), cached = i % 4 == 0 ? tokens - 16 : 0;
      if (i % 2 == 0) {
        sample = {.chunked_tokens = tokens - cached, .prompt_tokens = tokens};
        sample.add_prefill(cached, tokens);
      } else {
        const double batch = std::exp2(between(0, 7));
        sample = {.steps = between(10, 500), .batch = batch, .context = batch * tokens};
      }
      sample.seconds = sample.predicted_s(truth) * (i % 5 == 0 ? between(1.5, 20) : between(0.97, 1.03));
    }
    const CostModel prior{.chunk_tokens = truth.chunk_tokens}, got = fit_costs(samples, prior, prior, 40);
    expect_costs_near(got, truth, 0.2);
    EXPECT_NEAR(got.prompt_s, truth.prompt_s, 0.2 * truth.prompt_s);
  }
}

TEST(CostFit, what_the_samples_cannot_tell_apart_keeps_its_proportions) {
  CostSample sample{.chunked_tokens = 1000, .prompt_tokens = 1000};
  sample.add_prefill(0, 1000);
  sample.seconds = 20 * sample.predicted_s({});
  const CostModel got = fit_costs(std::vector(30, sample), {}, {}, 40);
  expect_costs_near(got, CostModel().slowed(20), 0.2);
  EXPECT_LT(got.prompt_s, got.token_s / 50);
}

TEST(CostFit, no_cost_is_negative_or_undefined_whatever_the_samples) {
  check_property([] {
    const auto any = [] { return *rc::gen::element(0.0, 1e-9, 1.0, 37.0, 5000.0, 4e9); };
    std::vector<CostSample> samples(1 + static_cast<std::size_t>(any_below(12)));
    for (CostSample& each : samples)
      each = {any(), any(), any(), any(), any(), any(), any(), any(), any(), any(), any()};
    const CostModel got = fit_costs(samples, {}, {}, 5);
    for (const double cost :
         {got.step_s, got.token_s, got.attention_s, got.decode_s, got.context_s, got.prompt_s, got.lag_s})
      RC_ASSERT(std::isfinite(cost) && cost >= 0);
  });
}

const Worker& worker_of(Rig& rig, const char* id) { return *rig.fleet.registry().workers().find(id); }

TEST(LearnedCurve, it_comes_from_a_few_hundred_replies_streamed_or_whole) {
  for (const bench::NamedProfile& hardware : bench::kNamedProfiles) {
    for (const bool streamed : {true, false}) {
      SCOPED_TRACE(fmt::format("{}, streamed {}", hardware.name, streamed));
      const double per_s = 0.5 / hardware.costs.work_s(0, 24'000);
      Clients long_ones{.tenant = "long",
                        .per_s = per_s,
                        .until_s = 100 / per_s,
                        .streamed = streamed,
                        .prompt_tokens = 20'000,
                        .reply_tokens = 200,
                        .vary = true},
          short_ones = long_ones;
      std::tie(short_ones.tenant, short_ones.prompt_tokens, short_ones.reply_tokens) = std::tuple("short", 500, 600);
      Rig rig("least_delay", 2, {.costs = hardware.costs});
      rig.run({long_ones, short_ones});
      expect_costs_near(worker_of(rig, "0").costs(), hardware.costs, 0.2);
      EXPECT_EQ(worker_of(rig, "0").confidence(), Confidence::borne_out);
      EXPECT_EQ(worker_of(rig, "0").costs(), worker_of(rig, "1").costs());
    }
  }
}

TEST(LearnedCurve, its_shape_may_be_far_from_the_defaults) {
  const CostModel truth{14e-3, 37e-6, 124e-9, 145e-6, 188e-9};
  for (const bool streamed : {true, false}) {
    Rig rig("least_delay", 1, {.costs = truth});
    rig.run(
        {{.tenant = "long", .per_s = 0.7, .until_s = 120, .streamed = streamed, .prompt_tokens = 2000, .vary = true},
         {.tenant = "short",
          .per_s = 6,
          .from_s = 50,
          .until_s = 70,
          .streamed = streamed,
          .prompt_tokens = 100,
          .vary = true}});
    expect_costs_near(worker_of(rig, "0").costs(), truth, 0.2);
  }
}

TEST(LearnedCurve, a_wait_that_requests_spend_side_by_side_is_latency_and_no_work) {
  for (const bool streamed : {true, false}) {
    Rig rig("least_delay", 2, {.kind = Behaviour::Kind::fixed_times, .first_token_s = 2, .reply_s = 2.05});
    rig.run({{.per_s = 10, .until_s = 40, .streamed = streamed, .vary = true}});
    const CostModel costs = worker_of(rig, "0").costs();
    EXPECT_NEAR(costs.lag_s, 2, 0.2) << streamed;
    EXPECT_LT(costs.work_s(0, 1000), 0.02) << streamed;
  }
}

TEST(LearnedCurve, one_slow_worker_gets_a_factor_of_its_own) {
  Rig rig("round_robin", 4, {.kind = Behaviour::Kind::slots, .jitter = 0.1, .first_slower = 3});
  rig.run({{.per_s = 1, .until_s = 300, .vary = true}});
  EXPECT_NEAR(worker_of(rig, "0").costs().step_s / worker_of(rig, "1").costs().step_s, 3, 0.3);
  EXPECT_EQ(worker_of(rig, "1").costs(), worker_of(rig, "2").costs());
}

TEST(LearnedCurve, stated_costs_stay_if_they_are_right_and_go_if_they_are_not) {
  for (const double slowness : {1.0, 2.0}) {
    Rig rig("least_delay", 2, {.slowness = slowness}, {}, {.costs = CostModel()});
    rig.run({{.per_s = 4, .prompt_tokens = 4000, .vary = true}});
    EXPECT_NEAR(worker_of(rig, "0").costs().token_s, slowness * 30e-6, (slowness - 1) * 6e-6);
  }
}

TEST(ReplyLengths, each_tenant_and_api_has_its_own_after_a_few_replies) {
  ReplyLengths lengths;
  for (int i = 0; i < 20; ++i) {
    lengths.note({"thinker", Api::chat}, 3000);
    lengths.note({"sorter", Api::chat}, 3);
    lengths.note({"thinker", Api::completions}, 30);
  }
  EXPECT_NEAR(lengths.of({"thinker", Api::chat}), 3000, 30);
  EXPECT_NEAR(lengths.of({"sorter", Api::chat}), 3, 0.5);
  EXPECT_NEAR(lengths.of({"thinker", Api::completions}), 30, 1);
  EXPECT_NEAR(lengths.of({"newcomer", Api::chat}), 1500, 50);
  EXPECT_EQ(lengths.of({"newcomer", Api::messages}), lengths.usual());
}

}  // namespace
}  // namespace kvroute
