// Registrations and their times to live, on a clock of our own.
#include "engine/membership/registrations.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;
using Event = Registrations::Event;

template <class Node>
struct Watched final : NodeWatcher<Node> {
  void watch(Handle<Node> handle, When when) override { slots[handle.slot] = when; }
  void forget(Handle<Node> handle) override { slots.erase(handle.slot); }
  bool has_tried_all() const override { return true; }
  std::map<std::uint32_t, When> slots;
};

struct Members : testing::Test {
  static Registration node(const std::string& id, NodeKind kind = NodeKind::instance) {
    return {.kind = kind, .id = id, .fields = {{"host", id}, {"port", 1}, {"meta", Json::object()}}};
  }
  void enter(Registration added, Event event = Event::registered) {
    ASSERT_FALSE(registrations.put(std::move(added), event));
  }
  void heartbeat(const std::string& id) { enter(*registrations.find(NodeKind::instance, id), Event::seen); }
  bool is_ready() {
    return dispatcher.with([this](const Router& router, Time) { return router.ready(now); });
  }
  std::vector<std::string> workers() {
    return dispatcher.with([](const Router& router, Time) {
      std::vector<std::string> ids;
      for (const Worker* worker : router.registry().workers().all()) ids.push_back(worker->spec->id);
      return ids;
    });
  }

  Time now = Time() + 1h;
  RegistryConfig config{.ttl = 30s, .kdn_ttl = 90s, .keep_expired = 1h, .max_expired = 2};
  io::Loop loop;
  Dispatcher dispatcher{Catalog({}), {.strategy = {"round_robin"}}};
  Watched<Worker> prober;
  Watched<Kdn> refresher;
  Membership membership{dispatcher, prober, refresher, loop, {[this] { return now; }, [] { return 1e9; }}};
  Registrations registrations{config, membership};
};

TEST_F(Members, a_node_lives_for_exactly_its_ttl_after_each_heartbeat) {
  enter(node("w"));
  enter(node("k", NodeKind::kdn));
  now += 20s;
  heartbeat("w");
  now += 30s;
  EXPECT_TRUE(is_ready());
  now += 1ns;
  EXPECT_FALSE(is_ready());
  EXPECT_TRUE(registrations.list(NodeKind::instance, false).empty());
  EXPECT_EQ(registrations.list(NodeKind::kdn, false).size(), 1);

  prober.slots.clear();
  heartbeat("w");
  EXPECT_TRUE(is_ready());
  EXPECT_EQ(prober.slots.at(0), When::now);
}

TEST_F(Members, a_report_that_is_no_heartbeat_renews_nothing) {
  enter(node("w"));
  now += 29s;
  enter(*registrations.find(NodeKind::instance, "w"), Event::changed);
  now += 2s;
  EXPECT_FALSE(is_ready());
}

TEST_F(Members, the_sweep_keeps_the_newest_expired_nodes_for_a_while) {
  for (const char* id : {"a", "b", "c"}) {
    enter(node(id));
    now += 1s;
  }
  now += 30s;
  registrations.sweep();
  EXPECT_THAT(workers(), ElementsAre("b", "c"));
  now += 1h - 1s;
  registrations.sweep();
  EXPECT_THAT(workers(), ElementsAre("c"));
  EXPECT_EQ(prober.slots.size(), 1);
}

TEST_F(Members, a_restored_node_gets_no_requests_and_is_kept_until_it_could_have_sent_a_heartbeat) {
  config.keep_expired = 1s;
  enter(node("w"), Event::restored);
  EXPECT_FALSE(is_ready());
  now += 30s;
  registrations.sweep();
  EXPECT_THAT(workers(), ElementsAre("w"));
  now += 1s;
  registrations.sweep();
  EXPECT_TRUE(workers().empty());
}

TEST_F(Members, an_id_belongs_to_whoever_had_it_first) {
  ASSERT_FALSE(membership.add({.id = "named"}));
  enter(node("registered"));
  EXPECT_EQ(registrations.put(node("named"), Event::registered).value().reason, Rejection::Reason::id_taken);
  EXPECT_EQ(membership.add({.id = "registered"}).value().reason, Rejection::Reason::id_taken);
  EXPECT_FALSE(membership.remove("registered") || registrations.unregister(NodeKind::instance, "named"));
  EXPECT_THAT(workers(), ElementsAre("named", "registered"));
}

}  // namespace
}  // namespace kvroute
