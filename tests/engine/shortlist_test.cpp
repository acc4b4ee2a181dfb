#include "fleet.hpp"

namespace kvroute {
namespace {

struct LargeFleet : TestFleet {
  explicit LargeFleet(const std::string& strategy = "least_delay") : TestFleet(strategy) {
    for (int i = 0; i < 1000; ++i)
      put(WorkerSpec{.id = std::to_string(i), .models = {i % 100 == 0 ? "rare" : "m"}, .block_tokens = 16});
  }

  std::size_t offered(const Request& request) { return std::get<Explanation>(explain(request, kStart)).workers.size(); }
};

Request asking(const char* model, std::uint32_t tokens, std::uint64_t content) {
  Request request = prompt_of(tokens, content);
  request.model = model;
  return request;
}

TEST(Shortlist, finds_the_holder_of_a_prefix_and_uses_the_whole_fleet) {
  LargeFleet fleet;
  std::vector<std::string> first(4000);
  for (int i = 0; i < 4000; ++i) first[i] = fleet.serve(asking("m", 4000, i)).worker->id;
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 950);
  for (int i = 0; i < 4000; ++i) ASSERT_EQ(fleet.serve(asking("m", 5000, i)).worker->id, first[i]);
}

TEST(Shortlist, finds_the_holder_of_two_small_blocks) {
  LargeFleet fleet;
  for (std::uint64_t i = 0; i < 100; ++i) {
    const Request request{.model = "m", .prompt = {.blocks = {mix(1, i), mix(2, i)}, .size = 500}};
    const std::string first = fleet.serve(request).worker->id;
    ASSERT_EQ(fleet.serve(request).worker->id, first);
  }
}

TEST(Shortlist, is_only_for_large_pools_and_strategies_that_take_one) {
  EXPECT_LE(LargeFleet().offered(asking("m", 1000, 1)), 65);
  EXPECT_EQ(LargeFleet().offered(asking("rare", 1000, 1)), 10);
  EXPECT_EQ(LargeFleet("round_robin").offered(asking("m", 1000, 1)), 990);
}

TEST(Shortlist, never_offers_a_worker_that_has_just_become_unfit) {
  LargeFleet fleet;
  const WorkerHandle holder = fleet.serve(asking("m", 4000, 1)).handle;
  fleet.remove(holder, kStart);
  fleet.worker("in its slot", {"rare"});
  fleet.serve(asking("m", 4000, 2));
  for (Worker* worker : fleet.registry().workers().all()) worker->healthy = worker->spec->id == "777";
  EXPECT_EQ(fleet.serve(asking("m", 4000, 1)).worker->id, "777");
}

}  // namespace
}  // namespace kvroute
