#include "fleet.hpp"

namespace kvroute {
namespace {

using Reason = Refusal::Reason;
using namespace std::chrono_literals;

Refusal refusal(TestFleet& fleet, const std::string& model, Time now = kStart) {
  return std::get<Refusal>(fleet.route({.model = model}, now));
}

TEST(Router, filters_by_model_and_by_an_adapters_base) {
  TestFleet fleet("round_robin");
  EXPECT_EQ(refusal(fleet, "m").reason, Reason::no_worker);
  fleet.worker("a", {"m"});
  EXPECT_EQ(fleet.serve().worker->id, "a");
  fleet.worker("b", {"llama3:8b"}).expires_at = kStart;

  EXPECT_EQ(fleet.serve({.model = "m:lora"}).worker->id, "a");
  EXPECT_EQ(fleet.serve({.model = "llama3:8b"}).worker->id, "b");
  EXPECT_EQ(refusal(fleet, "").reason, Reason::model_required);
  EXPECT_EQ(refusal(fleet, "other").reason, Reason::unknown_model);
  EXPECT_THAT(refusal(fleet, "other").models, ElementsAre("m", "llama3:8b"));
  EXPECT_EQ(refusal(fleet, "llama3:8b", kStart + 1s).reason, Reason::no_worker);

  Worker& unlisted = fleet.worker("c");
  EXPECT_EQ(fleet.serve({.model = "other"}).worker->id, "c");
  unlisted.healthy = false;
  EXPECT_EQ(refusal(fleet, "other").reason, Reason::no_worker);
}

TEST(Router, a_model_whose_last_worker_has_gone_stays_known_for_a_day) {
  TestFleet fleet("round_robin");
  fleet.worker("a", {"m"});
  fleet.remove(fleet.worker("b", {"gone"}).handle, kStart);
  EXPECT_EQ(refusal(fleet, "gone", kStart + 23h).reason, Reason::no_worker);
  EXPECT_EQ(refusal(fleet, "gone", kStart + 25h).reason, Reason::unknown_model);
}

TEST(Router, uses_an_unhealthy_worker_only_when_no_other_is_left) {
  TestFleet fleet("round_robin");
  fleet.worker("a", {"m"}).healthy = false;
  Worker& b = fleet.worker("b", {"m"});
  EXPECT_EQ(fleet.serve().worker->id, "b");
  EXPECT_EQ(fleet.serve().worker->id, "b");
  b.healthy = false;
  EXPECT_FALSE(fleet.ready(kStart));
  EXPECT_EQ(fleet.serve().worker->id, "a");
}

TEST(Router, serves_every_request_whatever_the_plugin_answers) {
  for (const char* config :
       {R"({"status":1})", R"({"worker":2})", R"({"worker":-1})", R"({"kdn":0})", R"({"action":77})"}) {
    TestFleet fleet("scripted", config);
    const Worker& a = fleet.worker("a");
    fleet.worker("b");
    for (int i = 0; i < 20; ++i) fleet.place();
    EXPECT_EQ(a.inflight(), 10) << config;
    EXPECT_EQ(fleet.first_pool().faults().count(), 10) << config;
    EXPECT_TRUE(fleet.first_pool().faults().quarantined(kStart));
    EXPECT_FALSE(fleet.first_pool().faults().quarantined(kStart + 30s));
  }
}

TEST(Router, a_rejection_books_nothing) {
  TestFleet fleet("scripted", R"({"action":1})");
  fleet.worker("a");
  EXPECT_EQ(refusal(fleet, "m").reason, Reason::rejected);
  EXPECT_EQ(fleet.bookings(), 0);
}

TEST(Router, the_hosts_kdn_has_the_most_text_then_the_most_kv_and_answers) {
  TestFleet fleet("round_robin");
  fleet.worker("a");
  fleet.kdn({"partial"}, {{"x", 9000}});
  Kdn& text = fleet.kdn({"text"}, {{"x", 10, false}, {"y"}});
  Kdn& kv = fleet.kdn({"kv"}, {{"x"}, {"y"}});
  const Request request = asking_for({" X ", "y"});
  EXPECT_EQ(fleet.serve(request).knowledge.kdn->id, "kv");
  kv.reachable = false;
  EXPECT_EQ(fleet.serve(request).knowledge.kdn->id, "text");
  text.reachable = false;  // Their texts may still be in the cache.
  EXPECT_EQ(fleet.serve(request).knowledge.kdn->id, "kv");
}

TEST(Router, bookings_add_up_through_any_churn) {
  check_property([] {
    TestFleet fleet("scripted");
    std::vector<Leg> open;
    int placed = 0;
    for (int step = any_below(60); step > 0; --step) {
      const std::string id(1, static_cast<char>('a' + any_below(3)));
      const Worker* known = fleet.registry().workers().find(id);
      const int action = any_below(4);
      if (known == nullptr) {
        fleet.worker(id);
      } else if (action == 0) {
        fleet.remove(known->handle, kStart);
      } else if (action == 1 && !open.empty()) {
        const auto chosen = open.begin() + any_below(static_cast<int>(open.size()));
        fleet.finish(chosen->booking, Outcome::failed, kStart);
        open.erase(chosen);
      } else {
        open.push_back(fleet.place());
        ++placed;
      }
      for (const Worker* worker : fleet.registry().workers().all()) {
        RC_ASSERT(worker->booked == std::ranges::count(open, worker->handle, &Leg::handle));
      }
    }
    for (const Leg& leg : open) fleet.finish(leg.booking, Outcome::ok, kStart);
    RC_ASSERT(fleet.bookings() == 0U);
    RC_ASSERT(fleet.debug()["done"].get<int>() == placed);
    RC_ASSERT(fleet.debug()["nodes"].get<std::size_t>() == fleet.registry().workers().all().size());
  });
}

TEST(Router, the_models_on_offer_follow_the_workers_lists) {
  TestFleet fleet("round_robin");
  const auto offered = [&] { return std::get<Refusal>(fleet.route({.model = "misspelt"}, kStart)).models; };
  const WorkerHandle first = fleet.worker("a", {"one"}).handle;
  EXPECT_THAT(offered(), ElementsAre("one"));
  fleet.worker("b", {"two", "one"});
  EXPECT_THAT(offered(), ElementsAre("one", "two"));
  fleet.remove(first, kStart);
  fleet.worker("b", {"three"});
  EXPECT_THAT(offered(), ElementsAre("three"));
}

}  // namespace
}  // namespace kvroute
