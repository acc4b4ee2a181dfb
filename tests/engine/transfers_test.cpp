// Splits and pulls in the routing core: their prices, their bookings and the gate between workers.
#include "engine/peers/batch.hpp"
#include "engine/protocol/handoff.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

WeightsSignature signature_of(double shift) {
  WeightsSignature signature;
  signature.answers.assign(kSignaturePrompts.size(), {7, {{"a", -1 - shift}, {"b", -2 + shift}}});
  return signature;
}

EngineTraits traits_of(int revision, const std::string& dtype = "auto") {
  return {
      .stated = {{"kv_cache.dtype", dtype}}, .weights = signature_of(0.3 * revision), .key = hash64(dtype, revision)};
}

void measure(TestFleet& fleet, const Worker& worker, const EngineTraits& traits) {
  fleet.update(worker.handle, update::Traits{worker.epoch.number, std::make_shared<EngineTraits>(traits)}, kStart);
}

Worker& add_mover(TestFleet& fleet, const std::string& id, Connector connector, Role role = Role::both,
                  const EngineTraits& traits = traits_of(0)) {
  Worker& worker = fleet.put(WorkerSpec{.id = id, .role = role, .transfer = {connector}});
  measure(fleet, worker, traits);
  return worker;
}

Plan plan_for(TestFleet& fleet, const Request& request, Time now = kStart) {
  return std::get<Plan>(fleet.route(request, now));
}

void run_plan(TestFleet& fleet, const Plan& plan, Time now = kStart) {
  for (const Leg& leg : plan.legs) {
    fleet.first_token(leg.booking, now);
    fleet.finish(leg.booking, Outcome::ok, now);
  }
}

TEST(Splits, ALongColdPromptIsSplitAndAShortOrCachedOneIsNot) {
  for (const char* strategy : {"least_delay", "round_robin"}) {
    TestFleet fleet(strategy);
    const Worker& prefill = add_mover(fleet, "p", Connector::nixl, Role::prefill);
    const Worker& decode = add_mover(fleet, "d", Connector::nixl, Role::decode);
    const Plan cold = plan_for(fleet, prompt_of(8192, 1));
    ASSERT_EQ(cold.legs.size(), 2U) << strategy;
    EXPECT_EQ(cold.legs.front().handle, prefill.handle);
    EXPECT_EQ(std::pair(prefill.backlog.all().tokens, decode.backlog.all().tokens), std::pair(8192UL, 0UL));
    run_plan(fleet, cold);
    for (const Request& request : {prompt_of(8300, 1), prompt_of(200, 2)}) {
      const Plan plan = plan_for(fleet, request);
      EXPECT_EQ(plan.legs.front().handle, decode.handle) << strategy;
      run_plan(fleet, plan);
    }
    EXPECT_EQ(fleet.first_pool().stats->placed, 3U);
  }
}

TEST(Splits, EitherRoleServesWholeWhenTheOtherIsGone) {
  for (const Role left : {Role::prefill, Role::decode}) {
    TestFleet fleet("least_delay");
    const Worker& worker = add_mover(fleet, "left", Connector::nixl, left);
    const Worker& gone =
        add_mover(fleet, "gone", Connector::nixl, left == Role::prefill ? Role::decode : Role::prefill);
    fleet.update(gone.handle, update::Reachable{false}, kStart);
    const Leg leg = fleet.place(prompt_of(8192, 1));
    EXPECT_EQ(std::pair(leg.kind, leg.handle), std::pair(LegKind::whole, worker.handle));
  }
}

TEST(Splits, AnSglangDecoderIsAlwaysSplitForAndIsPassedOverIfItCannotBe) {
  TestFleet fleet("round_robin");
  add_mover(fleet, "p", Connector::sglang, Role::prefill);
  add_mover(fleet, "d", Connector::sglang, Role::decode);
  add_mover(fleet, "other", Connector::sglang, Role::decode, traits_of(0, "fp8"));
  for (int i = 0; i < 4; ++i) {
    const Leg leg = fleet.place(prompt_of(10, i));
    EXPECT_EQ(std::pair(leg.kind, leg.worker->id), std::pair(LegKind::decode, std::string("d")));
  }
}

TEST(Splits, ARequestWaitsInTheRouterForItsPrefillWorker) {
  TestFleet fleet("least_delay");
  WorkerSpec stated = *add_mover(fleet, "p", Connector::nixl, Role::prefill).spec;
  stated.costs = CostModel();
  fleet.put(std::move(stated));
  add_mover(fleet, "d", Connector::nixl, Role::decode);
  const Plan first = plan_for(fleet, prompt_of(30'000, 1));
  const Request second = prompt_of(40'000, 2);
  std::size_t legs = 0;
  const Routed routed = fleet.route(second, kStart, [&](Routed later) { legs = std::get<Plan>(later).legs.size(); });
  ASSERT_TRUE(std::holds_alternative<Held>(routed));
  fleet.first_token(first.legs.front().booking, kStart + 1s);
  fleet.process_queue(kStart + 1s);
  EXPECT_EQ(legs, 2U);
}

TEST(Pulls, ADrainingWorkerStaysASourceUntilATransferFromItFails) {
  TestFleet fleet("least_delay");
  const Worker& old = add_mover(fleet, "old", Connector::p2p);
  for (int session : {1, 2, 3}) fleet.serve(prompt_of(16'384, session));
  add_mover(fleet, "new", Connector::p2p);
  fleet.update(old.handle, update::Draining{true}, kStart);
  const Leg leg = fleet.place(prompt_of(17'000, 1));
  ASSERT_EQ(leg.kind, LegKind::pulled);
  EXPECT_EQ(std::pair(leg.incoming->grant.source_handle(), leg.incoming->tokens), std::pair(old.handle, 16'384U));
  fleet.transfer_failed(leg.booking, kStart);
  fleet.finish(leg.booking, Outcome::failed, kStart);
  EXPECT_EQ(fleet.serve(prompt_of(17'000, 2), kStart + 1s).kind, LegKind::whole);
  EXPECT_EQ(fleet.serve(prompt_of(17'000, 3), kStart + 3s).kind, LegKind::pulled);
}

TEST(Pulls, ASlowLinkIsLearnedAndTriedAgainLater) {
  TestFleet fleet("least_delay");
  const Worker& old = add_mover(fleet, "old", Connector::p2p);
  for (int session = 0; session < 8; ++session) fleet.serve(prompt_of(16'384, session));
  const Worker& reader = add_mover(fleet, "new", Connector::p2p);
  fleet.update(old.handle, update::Draining{true}, kStart);
  Time now = kStart;
  int pulls = 0;
  for (int session = 0; session < 7; ++session) {
    const Plan plan = plan_for(fleet, prompt_of(16'500, session), now);
    pulls += plan.last().kind == LegKind::pulled ? 1 : 0;
    run_plan(fleet, plan, now += 2180ms);
  }
  EXPECT_EQ(pulls, 3);
  EXPECT_NEAR(fleet.registry().link_token_s(reader, now).value(), 131e-6, 2e-6);
  EXPECT_EQ(fleet.place(prompt_of(16'500, 7), now + 1h).kind, LegKind::pulled);
}

TEST(WorkerGate, WhatMustAgreeDependsOnTheTransfer) {
  const auto fields = [](TransferKind kind, Connector connector, const char* path, bool is_weighed,
                         GatePolicy policy = {}) {
    const auto weights = is_weighed ? std::optional(signature_of(0)) : std::nullopt;
    const EngineTraits a{.stated = {{path, "1"}}, .weights = weights}, b{.stated = {{path, "2"}}, .weights = weights};
    const Ruling ruling =
        WorkerGate(std::move(policy), nullptr).judge(kind, connector, {KvIdentity(), &a}, {KvIdentity(), &b});
    return ruling.allowed ? "allowed" : std::string(ruling.fields.at(0));
  };
  using enum TransferKind;
  using enum Connector;
  EXPECT_EQ(fields(split, nixl, "parallelism.tensor_parallel_size", true), "allowed");
  EXPECT_EQ(fields(pull, p2p, "parallelism.tensor_parallel_size", true), "parallelism.tensor_parallel_size");
  EXPECT_EQ(fields(split, nixl, "kv_cache.block_size", true), "allowed");
  EXPECT_EQ(fields(split, mooncake, "kv_cache.block_size", true), "kv_cache.block_size");
  EXPECT_EQ(fields(split, nixl, "kv_cache.dtype", true), "kv_cache.dtype");
  EXPECT_EQ(fields(split, nixl, "kv_cache.dtype", true, {.ignore = {"kv_cache"}}), "allowed");
  EXPECT_EQ(fields(pull, p2p, "model.path", true), "allowed");
  EXPECT_EQ(fields(pull, p2p, "model.path", false), "model.path");
  EXPECT_EQ(fields(split, nixl, "model.path", true), "model.path");
  EXPECT_EQ(fields(pull, p2p, "unrelated", false), "allowed");
  EXPECT_EQ(fields(pull, p2p, "unrelated", false, {.deny_unknown = true}), "weights");
}

TEST(WorkerGate, NoPlanMovesKvBetweenWorkersThatDifferOrAreUnmeasured) {
  std::size_t moves = 0;
  check_property([&] {
    TestFleet fleet(
        *rc::gen::element("worst_pair", "least_delay", "round_robin", "min_ttft", "weighted_score", "cache_aware"));
    const auto connector = static_cast<Connector>(any_below(6, 1));
    std::vector<Worker*> workers;
    std::map<std::uint32_t, std::optional<int>> builds;  // What each runs, if the router can know.
    const auto traits = [](int build) { return traits_of(build % 2, build < 2 ? "auto" : "fp8"); };
    for (int i = any_below(7, 2); i > 0; --i) {
      const int build = any_below(3);
      workers.push_back(
          &add_mover(fleet, std::to_string(i), connector, static_cast<Role>(any_below(3)), traits(build)));
      builds[workers.back()->handle.slot] = build;
    }
    for (int step = 0; step < 40; ++step) {
      const Plan plan = plan_for(fleet, prompt_of(any_below(20'000, 1), any_below(3)));
      const Leg& leg = plan.last();
      RC_ASSERT(plan.legs.size() == (leg.kind == LegKind::decode ? 2U : 1U));
      RC_ASSERT(leg.incoming.has_value() == (leg.kind != LegKind::whole));
      const Worker& changed = *workers[any_below(static_cast<int>(workers.size()))];
      if (leg.incoming) {
        const WorkerHandle source = leg.incoming->grant.source_handle();
        RC_ASSERT(source != leg.handle && builds[source.slot].has_value() &&
                  builds[source.slot] == builds[leg.handle.slot]);
        ++moves;
      }
      if (any_below(3) == 0) {
        fleet.update(changed.handle, update::Restarted{}, kStart);
        const bool is_party =
            leg.incoming && (changed.handle == leg.handle || changed.handle == leg.incoming->grant.source_handle());
        if (leg.incoming) RC_ASSERT(leg.incoming->grant.still_holds(fleet.registry()) != is_party);
        std::optional<int>& build = builds[changed.handle.slot] =
            any_below(4) == 0 ? std::nullopt : std::optional(any_below(3));
        if (build) measure(fleet, changed, traits(*build));
      }
      run_plan(fleet, plan);
    }
    RC_ASSERT(fleet.bookings() == 0U && fleet.first_pool().faults().count() == 0U);
  });
  EXPECT_GT(moves, 300U);
}

TEST(WorkerGate, AMeasurementFromBeforeARestartIsDropped) {
  TestFleet fleet("least_delay");
  const Worker& worker = add_mover(fleet, "w", Connector::p2p);
  const std::uint32_t epoch = worker.epoch.number;
  fleet.update(worker.handle, update::Reachable{false}, kStart);
  fleet.update(worker.handle, update::Traits{epoch, std::make_shared<EngineTraits>()}, kStart);
  EXPECT_EQ(worker.epoch.traits, nullptr);
}

TEST(WorkerGate, AStreamIsNotResumedOnOtherWeights) {
  TestFleet fleet("least_delay");
  const Request request{.continues =
                            std::make_shared<Author>(Author{.traits = std::make_shared<EngineTraits>(traits_of(0))})};
  EXPECT_TRUE(fleet.gate().may_continue(request, add_mover(fleet, "same", Connector::none)));
  EXPECT_FALSE(
      fleet.gate().may_continue(request, add_mover(fleet, "tuned", Connector::none, Role::both, traits_of(1))));
}

TEST(WeightsSignature, ATokenThatOnlyOneListsCountsByWhatItMustHaveLost) {
  const auto of = [](std::map<std::string, double> logprobs) { return WeightsSignature{{{7, std::move(logprobs)}}}; };
  EXPECT_NEAR(distance(of({{"a", -1}, {"b", -2}}), of({{"a", -1}, {"c", -2.01}})), 0, 0.01);
  EXPECT_GT(distance(of({{"a", -0.1}}), of({{"b", -0.1}})), 2);
  EXPECT_EQ(distance(signature_of(0.2), WeightsSignature::read(signature_of(0.2).json()).value()), 0);
}

TEST(Legs, AnotherRouterBooksTheSameLoad) {
  TestFleet fleet("least_delay"), other("least_delay");
  for (TestFleet* each : {&fleet, &other}) {
    add_mover(*each, "p", Connector::nixl, Role::prefill);
    add_mover(*each, "d", Connector::nixl, Role::decode);
  }
  fleet.peers().set_publishing(true);
  plan_for(fleet, prompt_of(8192, 1));
  std::string bytes = Batch{.events = fleet.peers().take_events()}.encode(kStart);
  Batch heard;
  ASSERT_TRUE(heard.decode(bytes, kStart));
  for (const PeerEvent& event : heard.events) other.peers().apply(1, event, kStart, 1);
  for (const char* id : {"p", "d"}) {
    const Worker &own = *fleet.registry().workers().find(id), &theirs = *other.registry().workers().find(id);
    EXPECT_EQ(std::pair(theirs.booked, theirs.backlog.all().count), std::pair(1U, own.backlog.all().count));
  }
}

TEST(Legs, APrefillsBodyKeepsEveryOtherMemberInItsPlace) {
  EXPECT_EQ(
      one_token_body(R"({"z":{"stream":1}, "stream":true,"stream_options":{},"min_tokens":9,"a":"},"})", Api::chat),
      R"({"z":{"stream":1}, "stream":false,"min_tokens":1,"a":"},","max_tokens":1})");
  EXPECT_EQ(one_token_body("{ }", Api::responses), R"({"stream":false,"max_output_tokens":1,"store":false})");
}

}  // namespace
}  // namespace kvroute
