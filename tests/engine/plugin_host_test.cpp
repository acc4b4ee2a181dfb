#include <unistd.h>

#include "fleet.hpp"

namespace kvroute {
namespace {

namespace fs = std::filesystem;

std::string load_error(const std::string& name, const std::string& config = "{}") {
  return input_error([&] { const TestFleet fleet(name, config); });
}

TEST(PluginHost, names_the_cause_and_lists_the_strategies) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"round_robbin", "{}", "did you mean \"round_robin\""},
      {"../kvroute/round_robin", "{}", "give the name alone"},
      {"wrong_major", "{}", "ABI version 99."},
      {"newer_minor", "{}", "it was built for ABI version"},
      {"no_symbol", "{}", "does not export the symbol kvr_strategy_entry"},
      {"scripted", R"({"refuse":1})", "told to refuse"},
      {"cacheroute", R"({"affinity_decay":2})", "\"affinity_decay\" must be a number from 0 to 1, not 2"},
      {"cacheroute", R"({"affinity_topk":1.5})", "\"affinity_topk\" must be a whole number"},
      {"cacheroute", R"({"log_decision":"x"})", "\"log_decision\" must be true or false"},
      {"cacheroute", R"({"afinity_decay":1})", "did you mean \"affinity_decay\""},
      {"round_robin", R"({"x":1})", "it takes none"},
  };
  for (const auto& [name, config, cause] : cases) {
    EXPECT_THAT(load_error(name, config),
                testing::AllOf(HasSubstr(cause), HasSubstr("available strategies: cache_aware, cacheroute,")));
  }
}

TEST(PluginHost, finds_a_name_in_any_letter_case) {
  EXPECT_EQ(TestFleet(" Round_Robin ").strategy().name(), "round_robin");
}

TEST(PluginHost, never_reads_past_a_shorter_descriptor) {
  TestFleet fleet("short_descriptor");
  fleet.worker("a");
  EXPECT_EQ(fleet.serve().worker->id, "a");
  EXPECT_EQ(fleet.strategy().debug_json(), "");
}

TEST(PluginHost, runs_a_private_copy_and_refuses_a_half_written_file) {
  const fs::path folder = fs::temp_directory_path() / ("kvroute-test-" + std::to_string(getpid()));
  fs::create_directories(folder);
  fs::copy_file(fixture_folder() + "/scripted.so", folder / "mine.so");
  const Catalog catalog({folder});
  Router router(catalog, {.strategy = {"mine"}});

  fs::resize_file(folder / "mine.so", 5000);
  router.put(WorkerSpec{.id = "a"});
  EXPECT_TRUE(std::holds_alternative<Plan>(router.route({}, kStart)));
  EXPECT_THAT(input_error([&] { const Router second(catalog, {.strategy = {"mine"}}); }), HasSubstr("cut short"));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace kvroute
