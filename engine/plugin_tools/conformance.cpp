#include "engine/plugin_tools/conformance.hpp"

#include "base/heap.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "engine/plugin_tools/exports.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;
using Failure = std::runtime_error;

constexpr double kSlowestDecisionS = 1e-3;

void expect_no_faults(Drill& drill) {
  drill.finish();
  if (const Faults& faults = drill.plugin().faults(); faults.count() != 0)
    throw Failure(fmt::format("{} faults; the last: {}", faults.count(), faults.last()));
}

std::string check_exports(const Subject& subject) {
  const PluginFile file = subject.open();
  std::vector<Export> exports = exports_of(read_file(file.path_in_memory(), SIZE_MAX));
  // Without a table of sections to read them from, only loading it can tell.
  if (exports.empty()) const Library library(subject.open());
  if (!exports.empty() && std::erase_if(exports, [](const Export& e) { return e.name == "kvr_strategy_entry"; }) == 0)
    throw Failure("it does not export the symbol kvr_strategy_entry");
  if (exports.empty()) return "kvr_strategy_entry, and nothing else";
  return fmt::format("kvr_strategy_entry, and {} more{}; kvroute_add_strategy() would hide them", exports.size(),
                     std::ranges::any_of(exports, &Export::is_unique) ? ", which keep it in memory after a swap" : "");
}

std::string check_version(const Subject& subject) {
  const Library library(subject.open());
  return fmt::format("{}.{}, on a host with {}.{}", library.descriptor().abi_major, library.descriptor().abi_minor,
                     KVR_ABI_MAJOR, KVR_ABI_MINOR);
}

std::string check_script(const Subject& subject) {
  const Library library(subject.open());
  const kvr_strategy& calls = library.descriptor();
  std::vector<std::string> names;
  if (calls.filter != nullptr) names.emplace_back("filter");
  if (calls.score != nullptr) names.emplace_back("score");
  if (calls.select != nullptr) names.emplace_back("pick");
  return "it defines " + listed(names);
}

std::string check_create(const Subject& subject) {
  const Drill drill(subject, subject.choice.config_json, 0, 0);
  return "made and destroyed an instance";
}

// The host refuses what is undeclared or out of range. This is the worst that gets past it.
std::vector<Json> awkward_configs(const Subject& subject) {
  const Library library(subject.open());
  std::vector<Json> configs = {{{"no such parameter", {{"a", {1, nullptr, "\"}"}}}}}};
  for (const kvr_param& parameter : library.parameters()) {
    const bool is_text = parameter.type >= KVR_PARAM_TEXT;
    configs.push_back({{parameter.name, is_text ? Json("") : Json(std::max(parameter.min, -1e300))}});
    configs.push_back(
        {{parameter.name, is_text ? Json(std::string(70'000, '%')) : Json(std::min(parameter.max, 1e300))}});
  }
  return configs;
}

std::string check_bad_config(const Subject& subject) {
  std::size_t refused = 0;
  const std::vector<Json> configs = awkward_configs(subject);
  for (const Json& config : configs) {
    try {
      Drill drill(subject, to_text(merged(parse_json(subject.choice.config_json), config)), 4, 2);
      drill.send(50, 100ms);
      drill.finish();
    } catch (const InputError&) {
      ++refused;
    }
  }
  return fmt::format("survived {} extreme configs, of which {} were refused", configs.size(), refused);
}

std::string check_empty_fleet(const Subject& subject) {
  Drill drill(subject, subject.choice.config_json, 0, 0);
  if (drill.is_of_stage()) return "a stage is always offered a worker";
  Context context(drill.router().gate());
  const Request request;
  Registry nobody;
  context.load(request, nobody, {}, 0, Time());
  Plugin& strategy = drill.plugin();
  if (strategy.select(context.asking())) return "it rejects the request";
  if (strategy.last_fault().starts_with("select ") && strategy.last_fault() != "select returned an error")
    throw Failure(strategy.last_fault() + "; use KVR_REJECT");
  return "it returns an error";
}

std::string check_range(const Subject& subject) {
  std::size_t sent = 0, rejected = 0;
  bool is_stage = false;
  for (const auto& [workers, kdns] : {std::pair(1, 0), std::pair(3, 1), std::pair(8, 3)}) {
    Drill drill(subject, subject.choice.config_json, workers, kdns);
    sent += drill.send(1000, 1s);
    expect_no_faults(drill);
    rejected += drill.rejected();
    is_stage = drill.is_of_stage();
    const std::string debug = drill.plugin().debug_json();
    if (!debug.empty() && try_parse_json(debug).is_discarded()) throw Failure("debug_json wrote what is not JSON");
  }
  // A filter may well want labels that these workers lack.
  if (rejected == sent && !is_stage) throw Failure("it rejected every request");
  return fmt::format("{} requests, {} rejected", sent, rejected);
}

std::string check_huge_fleet(const Subject& subject) {
  Drill drill(subject, subject.choice.config_json, kMaxWorkers, 64);
  const std::size_t sent = drill.send(40);
  expect_no_faults(drill);
  return fmt::format("{} requests on {} workers and 64 KDNs", sent, kMaxWorkers);
}

int churn(Drill& drill, int changes, Duration limit) {
  const Time end = std::chrono::steady_clock::now() + limit;
  int made = 0;
  for (; made < changes && std::chrono::steady_clock::now() < end; ++made) {
    drill.send(3);
    drill.churn();
  }
  return made;
}

std::string check_churn(const Subject& subject) {
  Drill drill(subject, subject.choice.config_json, 8, 2);
  const int changes = churn(drill, 1000, 2s);
  expect_no_faults(drill);
  return fmt::format("{} nodes joined or left under load", changes);
}

std::string check_repeatable(const Subject& subject) {
  std::size_t count = 1000;
  std::array<std::uint64_t, 2> answers{};
  for (std::size_t run = 0; run < answers.size(); ++run) {
    Drill drill(subject, subject.choice.config_json, 8, 2);
    count = drill.send(count, run == 0 ? Duration(1s) : Duration(1h));
    answers.at(run) = drill.answers();
    drill.finish();
  }
  if (answers[0] != answers[1]) throw Failure("two runs differ; take time and randomness from the host");
  return fmt::format("two runs of {} requests agree", count);
}

std::string check_time(const Subject& subject) {
  std::vector<std::string> figures;
  for (const std::size_t workers : {8, 64, 1024}) {
    Drill drill(subject, subject.choice.config_json, workers, 2);
    drill.time_decisions();
    drill.send(300, 1s);
    drill.finish();
    std::ranges::sort(drill.decision_times());
    const double median_s = drill.decision_times()[drill.decision_times().size() / 2];
    figures.push_back(fmt::format("{:.1f} us on {} workers", 1e6 * median_s, workers));
    if (workers <= 64 && median_s > kSlowestDecisionS)
      throw Failure(figures.back() + ", and every request waits behind it; the limit is 1000 us");
  }
  return listed(figures) + " (medians, with the host's part)";
}

// Each phase is twice the last, so a table that doubles shows in every one, and one with a limit in none after it.
// A phase that was cut short would prove neither, so none has a limit of time.
std::string check_memory(const Subject& subject) {
  constexpr double kNoiseBytes = 32 << 10;
  Drill drill(subject, subject.choice.config_json, 4, 2);
  std::size_t total = drill.send(10'000);
  double growth = 0;
  while (total < 300'000) {
    const double before = heap_bytes();
    const std::size_t sent = drill.send(total, 1h);
    total += sent;
    growth = (heap_bytes() - before - kNoiseBytes) / static_cast<double>(sent);
    if (growth > 0) continue;
    drill.finish();
    return fmt::format("level after {} requests", total);
  }
  throw Failure(fmt::format("the heap still grows by {:.0f} bytes a request after {} requests; give each table a limit",
                            growth, total));
}

std::string try_filter(const Subject& subject) {
  if (!is_script(subject.open().path())) return "";
  Drill drill(subject, subject.choice.config_json, 8, 2);
  if (!drill.plugin().filters()) return "";
  drill.send(40);
  if (const Faults& faults = drill.plugin().faults(); faults.count() != 0 && !faults.has_ever_worked())
    throw Failure("it fails on every one of some made-up requests and workers: " + faults.last());
  return "";
}

std::string try_out(const Subject& subject) {
  Drill drill(subject, subject.choice.config_json, 4, 2);
  // It would fail as often as the fleet has nodes, while every request waits.
  if (is_script(drill.plugin().library().file().path())) expect_no_faults(drill);
  churn(drill, 20, 200ms);
  drill.finish();
  drill.plugin().debug_json();
  return "no crash";
}

}  // namespace

std::vector<Step> conformance_steps(const std::string& path) {
  std::vector<Step> steps = {{"exports", check_exports, true}, {"ABI version", check_version, true}};
  if (is_script(path)) steps = {{"loading", check_script, true}};
  steps.insert(steps.end(), {{"create", check_create, true},
                             {"empty fleet", check_empty_fleet},
                             {"answers in range", check_range},
                             {"bad config", check_bad_config},
                             {"huge fleet", check_huge_fleet},
                             {"node churn", check_churn},
                             {"same seed, same answers", check_repeatable},
                             {"time per decision", check_time},
                             {"memory growth", check_memory}});
  return steps;
}

std::vector<Step> trial_steps() {
  return {{"loading", check_version, true},
          {"create", check_create, true},
          {"first requests", try_out},
          {kFilterStep, try_filter}};
}

}  // namespace kvroute
