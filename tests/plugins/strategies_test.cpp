#include "fleet.hpp"

namespace kvroute {
namespace {

void load_scenario(TestFleet& fleet, const Json& scenario) {
  for (const Json& kdn : scenario["kdns"]) {
    std::vector<StoredItem> items;
    for (const auto& [id, item] : member(scenario["index"], kdn["kdn_id"].get<std::string>()).items()) {
      items.push_back({id, item["length"], item["kv_ready"] == 1});
    }
    const Json& overloaded = member(kdn["meta"], "overloaded");
    fleet.kdn({kdn["kdn_id"], {kdn["host"], kdn["port"]}}, items).reported = {
        kdn["items"],  kdn["pending_transfers"],    kdn["active_transfers"],
        kdn["qps_1m"], kdn["network_queue_ms_ema"], overloaded == true || overloaded.is_string()};
  }
  for (const Json& proxy : scenario["proxies"]) {
    WorkerSpec spec{.id = proxy["proxy_id"], .kind = WorkerKind::proxy, .capacity = proxy["max_inflight"]};
    for (const auto& [key, link] : member(proxy["meta"], "kdn_links").items()) {
      if (!link.empty())
        spec.links[key] = {link.value("bandwidth_mbps", double{NAN}), link.value("latency_ms", double{NAN})};
    }
    fleet.put(spec).reported = {proxy["inflight"], proxy["qps_1m"], proxy["gpu_util"]};
  }
}

// With no worker the host refuses without asking, so the plugin's choice of KDN is asked for directly.
Json decide(TestFleet& fleet, const Request& request) {
  if (!fleet.registry().workers().all().empty()) {
    const Leg placement = fleet.serve(request);
    return {placement.knowledge.kdn ? Json(placement.knowledge.kdn->id) : Json(), placement.worker->id};
  }
  EXPECT_TRUE(std::holds_alternative<Refusal>(fleet.route(request, kStart)));
  Context context(fleet.gate());
  context.load(request, const_cast<Registry&>(fleet.registry()), {}, 0, kStart);
  const kvr_decision decision = fleet.strategy().select(context.asking()).value();
  EXPECT_EQ(decision.action, KVR_REJECT);
  return {decision.kdn == KVR_NONE ? Json() : Json(context.knowledge().kdns()[decision.kdn]->spec->id), nullptr};
}

TEST(CacheRoute, makes_every_decision_of_the_original) {
  const std::vector<Json> scenarios = read_vectors("cacheroute.jsonl");
  ASSERT_EQ(scenarios.size(), 80);
  for (const Json& scenario : scenarios) {
    TestFleet fleet("cacheroute", to_text(scenario["config"]));
    load_scenario(fleet, scenario);
    int number = 0;
    for (const Json& step : scenario["steps"]) {
      EXPECT_EQ(decide(fleet, asking_for(step["knowledge_list"])),
                Json::array({step["expect"]["kdn"], step["expect"]["proxy"]}))
          << scenario["name"] << " step " << number++;
    }
  }
}

TEST(CacheRoute, affinity_does_not_pile_up_on_a_worker_without_a_capacity) {
  TestFleet fleet("cacheroute");
  const Worker& a = fleet.worker("a");
  const Worker& b = fleet.worker("b");
  fleet.kdn({"k"}, {{"doc"}});
  for (int i = 0; i < 100; ++i) fleet.place(asking_for({"doc"}));
  EXPECT_NEAR(a.inflight(), b.inflight(), 4);
}

TEST(CacheRoute, a_worker_that_reuses_a_slot_inherits_no_affinity) {
  TestFleet fleet("cacheroute");
  const WorkerHandle first = fleet.worker("a").handle;
  fleet.serve(asking_for({"doc"}));
  fleet.remove(first, kStart);
  fleet.worker("z");
  fleet.worker("b");
  EXPECT_EQ(fleet.serve(asking_for({"doc"})).worker->id, "b");
  EXPECT_EQ(fleet.debug()["counters"]["proxy_affinity_hits"], 0);
}

TEST(RoundRobin, stays_even_when_models_alternate) {
  TestFleet fleet("round_robin");
  for (const char* id : {"a1", "a2", "b1", "b2"}) fleet.worker(id, {std::string(1, id[0])});
  std::string order;
  for (int i = 0; i < 8; ++i) order += fleet.serve({.model = i % 2 == 0 ? "a" : "b"}).worker->id;
  EXPECT_EQ(order, "a1b1a2b2a1b1a2b2");
}

TEST(LeastInflight, counts_the_larger_of_reported_and_booked_and_ties_take_turns) {
  TestFleet fleet("least_inflight");
  fleet.worker("a").reported.inflight = 2;
  fleet.worker("b");
  fleet.worker("c");
  std::string order;
  for (int i = 0; i < 4; ++i) order += fleet.place().worker->id;
  EXPECT_EQ(order, "bccb");
}

}  // namespace
}  // namespace kvroute
