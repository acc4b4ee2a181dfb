#include "engine/app/overrides.hpp"
#include "engine/config/document.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

Config parsed(const std::string& text, const std::string& name = "dir/c.yaml", const Environment& environment = {}) {
  return config_from(parse_document(text, name, RepeatedKeys::refuse), name, environment);
}

TEST(Config, reads_yaml_as_people_write_it) {
  const Config config = parsed(
      "---\r\nlisten: 8080\r\nstrategy: cacheroute\r\nplugin_dirs: [./p/]\r\nknowledge: {refresh_s: .5, on_missing: "
      "Error}\r\n\r\n"
      "workers:\r\n  - &base {url: 'HTTP://Host:1/v1/', models: [no], api_key_env: KEY}\r\n  - <<: *base\r\n    url: "
      "b:2\r\n  - c:3\r\n",
      "dir/c.yaml", {{"KEY", "secret\n"}});
  EXPECT_EQ(config.listen.authority(), "127.0.0.1:8080");
  EXPECT_EQ(config.strategy.name, "cacheroute");
  EXPECT_THAT(config.plugin_dirs, ElementsAre("dir/p/"));
  EXPECT_EQ(config.knowledge.refresh, std::chrono::milliseconds(500));
  EXPECT_TRUE(config.knowledge.missing_is_error);
  ASSERT_EQ(config.workers.size(), 3);
  EXPECT_EQ(config.workers[0].url.text(), "http://host:1");
  EXPECT_EQ(config.workers[1].id, "b:2");
  EXPECT_EQ(config.workers[1].api_key, "secret");
  EXPECT_THAT(config.workers[1].models, ElementsAre("no"));
}

TEST(Config, an_error_names_the_file_the_key_and_the_fix) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"wokers: []", "c.yaml: wokers: unknown key; did you mean \"workers\"?"},
      {"workers: [{ulr: x}]", "workers[0].ulr: unknown key; did you mean \"url\"?"},
      {"knowledge: {refresh: 1}", "did you mean \"refresh_s\"?"},
      {"threads: 0", "threads: must be a whole number from 1 to 256, not 0"},
      {"workers: [{id: a}]", "workers[0]: has no url"},
      {"workers: [{id: 1, url: a}]", "workers[0].id: must be text (put it in quotes), not 1"},
      {"workers: [a:1, a:1]", "workers[1]: the id \"a:1\" is used twice"},
      {"workers: [a:99999]", "the port must be a number up to 65535"},
      {"workers: [{url: a, api_key_env: sk-123}]", "not the key itself"},
      {"timeouts: {idle_s: 5s}", "timeouts.idle_s: must be a number of seconds"},
      {"threads: 1\nthreads: 2", "the key \"threads\" appears twice"},
      {"a: [1\nb: 2", "line 2"},
      {"a: &a [*a]", "nested too deep"},
      {"- 1", "must be an object"},
  };
  for (const auto& each : cases) EXPECT_THAT(input_error([&] { parsed(each.first); }), HasSubstr(each.second));
  EXPECT_THAT(input_error([] { parsed("{\n  \"threads\": 1,\n}", "c.json"); }), HasSubstr("c.json: line 3, column 1"));
}

TEST(Config, takes_cacheroutes_variables_and_flags) {
  const Environment environment = {{"SCHEDULER_STRATEGY", " CacheRoute "},
                                   {"SCHEDULER_CP_PORT", "7777"},
                                   {"SCHEDULER_KDN_TTL_S", "9"},
                                   {"SCHEDULER_KDN_REFRESH_INTERVAL_S", "1"},
                                   {"SCHEDULER_CACHEROUTE_AFFINITY_TOPK", "3"},
                                   {"SCHEDULER_CACHEROUTE_LOG_DECISION", ""},
                                   {"SCHEDULER_CACHEROUTE_KDN_PENDING_OVERLOAD_TH", "1"},
                                   {"SCHEDULER_MODEL_PATH", "x"},
                                   {"SCHEDULER_CACHEROUTE_TYPO", "1"}};
  Flags flags{.allow_from = {"10.0.0.0/8"}};
  flags.cacheroute_parameters[0].value = "2";
  const Config config = resolve_config(flags, environment);
  EXPECT_EQ(config.strategy.config_json, R"({"affinity_topk":3.0,"kdn_pending_overload_th":2.0,"log_decision":0.0})");
  EXPECT_EQ(config.control.listen.authority(), "0.0.0.0:7777");
  EXPECT_EQ(config.registry.kdn_ttl, std::chrono::seconds(9));
  EXPECT_EQ(config.knowledge.refresh, std::chrono::seconds(5));
  EXPECT_THAT(config.warnings,
              ElementsAre(testing::EndsWith("ignored: SCHEDULER_CACHEROUTE_TYPO, SCHEDULER_MODEL_PATH")));
  EXPECT_EQ(resolve_config({}, environment).control.listen.host, "127.0.0.1");
  EXPECT_THAT(input_error([] { resolve_config({}, {{"SCHEDULER_CP_HOST", "0.0.0.0"}}); }),
              HasSubstr("control.allow_from"));
}

TEST(Config, flags_beat_the_environment) {
  const Environment environment = {
      {"KVROUTE_THREADS", "3"}, {"KVROUTE_STRATEGY", "round_robin"}, {"KVROUTE_LISTEN", "a:1"}};
  const Config config =
      resolve_config({.workers = {"w:1", "http://W:1/"}, .cacheroute = true, .listen = "b:2"}, environment);
  EXPECT_EQ(config.threads, 3);
  EXPECT_EQ(config.strategy.name, "cacheroute");
  EXPECT_EQ(config.listen.host, "b");
  EXPECT_EQ(config.workers.size(), 1);
}

}  // namespace
}  // namespace kvroute
