#include "engine/config/capability_file.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using enum Compatibility;

KvIdentity stating(const std::string& json) { return KvIdentity(checked_capabilities(parse_json(json), "test")); }

KvIdentity running(const std::string& version) {
  return stating(R"({"model":{"identifier":"m"},"runtime":{"vllm_version":")" + version + "\"}}");
}

std::pair<Compatibility, bool> ruling(const KvIdentity& maker, const KvIdentity& reader, GatePolicy policy = {}) {
  Gate gate(std::move(policy), {});
  const Ruling& result = *gate.rule({maker, "k"}, {reader, "w"}, true);
  return {result.verdict, result.allowed};
}

static_assert(!std::is_default_constructible_v<KvGrant> &&
              !std::is_constructible_v<KvGrant, const Kdn&, const Worker&, std::vector<bool>, bool>);

TEST(Gate, rules_by_what_is_known) {
  EXPECT_EQ(ruling(running("1"), running("1"), {.deny_unknown = true}), std::pair(compatible, true));
  EXPECT_EQ(ruling(running("1"), running("2")), std::pair(incompatible, false));
  EXPECT_EQ(ruling(stating("{}"), stating("{}")), std::pair(unknown, true));
  EXPECT_EQ(ruling({}, running("1"), {.deny_unknown = true}), std::pair(unknown, false));
  EXPECT_EQ(ruling(KvIdentity(running("1").fingerprint()), running("1")), std::pair(compatible, true));
  EXPECT_EQ(ruling(KvIdentity(running("1").fingerprint()), running("2"), {.ignore = {"runtime"}}),
            std::pair(incompatible, false));
  EXPECT_EQ(ruling({}, KvIdentity::contradicted()), std::pair(incompatible, false));
}

TEST(Gate, ignores_conflicts_and_gaps_alike) {
  EXPECT_EQ(ruling(running("1"), running("2"), {.ignore = {"runtime.vllm_version"}}), std::pair(unknown, true));
  EXPECT_EQ(
      ruling(running("1"), running("2"), {true, {"runtime", "kv_cache", "parallelism", "tokenizer", "model.revision"}}),
      std::pair(compatible, true));
}

TEST(Gate, rules_and_logs_once_for_a_pair) {
  int lines = 0;
  Gate gate({}, [&](log::Level, std::string_view) { ++lines; });
  const std::shared_ptr<const Ruling> first = gate.rule({running("1"), "k"}, {running("2"), "a"}, true);
  EXPECT_EQ(gate.rule({running("1"), "k"}, {running("2"), "b"}, true), first);
  EXPECT_EQ(lines, 1);
}

TEST(Gate, cacheroute_counts_only_usable_kv_and_prefers_its_workers_within_the_load_window) {
  TestFleet fleet("cacheroute");
  const Worker& other = fleet.put(WorkerSpec{.id = "a", .identity = running("3"), .control_port = 1});
  fleet.put(WorkerSpec{.id = "b", .identity = running("2"), .control_port = 1});
  fleet.kdn({"more", {}, running("1")}, {{"doc", 900}});
  fleet.kdn({"usable", {}, running("2")}, {{"doc", 100}});
  const Leg leg = fleet.serve(asking_for({"doc"}));
  EXPECT_EQ(leg.worker->id, "b");
  EXPECT_EQ(leg.knowledge.kdn->id, "usable");
  EXPECT_TRUE(leg.load_kv);
  EXPECT_TRUE(leg.knowledge.grant->still_holds(fleet.registry()));

  for (int i = 0; i < 40; ++i) fleet.place(asking_for({"doc"}));
  EXPECT_GE(other.inflight(), 17);
  fleet.put(WorkerSpec{.id = "b", .identity = running("3")});
  EXPECT_FALSE(leg.knowledge.grant->still_holds(fleet.registry()));
}

}  // namespace
}  // namespace kvroute
