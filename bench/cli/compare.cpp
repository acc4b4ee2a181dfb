#include <nlohmann/json.hpp>
#include <thread>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/sim/experiment.hpp"
#include "commands.hpp"

namespace kvroute::bench {
namespace {

constexpr std::size_t kMaxCombinations = 4096;

// Each of `items` with each of `values`.
template <class Item, class Apply>
void cross(std::vector<Item>& items, const std::vector<std::string_view>& values, Apply apply) {
  if (items.size() * values.size() > kMaxCombinations)
    throw InputError(fmt::format("the sweep has over {} combinations", kMaxCombinations));
  std::vector<Item> crossed;
  for (const Item& item : items) {
    for (const std::string_view value : values) apply(crossed.emplace_back(item), value);
  }
  items = std::move(crossed);
}

std::vector<Setting> settings_of(const CompareFlags& flags, const InputFlags& input) {
  const bool is_closed_loop = !flags.knobs.at("users").empty();
  const bool needs_users = !input.sessions.empty() || input.shrink != 1 || !flags.knobs.at("seconds").empty() ||
                           !flags.knobs.at("speed").empty();
  if (!is_closed_loop && needs_users) throw InputError("--sessions, --seconds, --speed and --shrink need --users");
  if (is_closed_loop && (flags.capacity || !flags.knobs.at("load").empty()))
    throw InputError("--load and --capacity are for an open loop; give --users several values in their place");
  std::vector<Setting> settings = {Setting::defaults(is_closed_loop)};
  settings[0].usage = flags.no_usage ? 0 : 1;
  settings[0].shrink = input.shrink;
  for (const Knob& knob : knobs()) {
    const std::vector<std::string_view> values = split(flags.knobs.at(knob.name), ',');
    if (values.empty()) continue;
    cross(settings, values, [&](Setting& setting, std::string_view text) {
      const double value = parse_number(text).value_or(NAN);
      // 400,000 would otherwise be a sweep over 400 and 0.
      if (text.size() == 3 && text.starts_with('0') && value == std::floor(value) && text[1] != '.') {
        throw InputError(
            fmt::format("--{}: commas separate the values of a sweep; write numbers without them", knob.name));
      }
      if (!(value >= knob.min && value <= knob.max) || (knob.whole && value != std::floor(value))) {
        throw InputError(fmt::format("--{}: must be a {}number from {} to {}, not \"{}\"", knob.name,
                                     knob.whole ? "whole " : "", knob.min, knob.max, printable(text)));
      }
      setting.*knob.value = value;
    });
  }
  for (const Setting& setting : settings) {
    if (std::max(setting.slow_workers, setting.small_workers) > setting.workers)
      throw InputError("--slow-workers and --small-workers cannot be more than --workers");
  }
  return settings;
}

struct Assignment {
  std::string strategy, parameter;
  std::vector<std::string_view> values;
};

Assignment assignment_in(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::size_t dot = text.substr(0, equals).rfind('.');
  if (equals == std::string_view::npos || dot == std::string_view::npos ||
      split(text.substr(equals + 1), ',').empty()) {
    throw InputError(fmt::format("--set: write STRATEGY.PARAMETER=VALUE[,VALUE...], not \"{}\"", printable(text)));
  }
  return {std::string(text.substr(0, dot)), std::string(text.substr(dot + 1, equals - dot - 1)),
          split(text.substr(equals + 1), ',')};
}

std::vector<Contender> contenders_of(const CompareFlags& flags, const Catalog& catalog) {
  std::vector<std::string> names;
  for (const std::string& list : flags.strategies) {
    for (const std::string_view name : split(list, ',')) names.emplace_back(name);
  }
  if (names.empty()) {
    for (const auto& [name, path] : catalog.files()) names.push_back(name);
  }
  std::vector<Assignment> assignments;
  for (const std::string& text : flags.parameters) {
    const Assignment& assignment = assignments.emplace_back(assignment_in(text));
    if (std::ranges::none_of(
            names, [&](const std::string& name) { return equals_ignoring_case(name, assignment.strategy); })) {
      throw InputError(fmt::format("--set: {} is not among the strategies compared: {}", printable(assignment.strategy),
                                   listed(names)));
    }
  }

  std::vector<Contender> contenders;
  for (const std::string& name : names) {
    std::vector<Contender> variants = {{name, {name}}};
    for (const Assignment& assignment : assignments) {
      if (!equals_ignoring_case(name, assignment.strategy)) continue;
      cross(variants, assignment.values, [&](Contender& variant, std::string_view text) {
        const Json value = parse_number(text) ? Json(*parse_number(text))
                                              : (text == "true" || text == "false" ? Json(text == "true") : Json(text));
        variant.strategy.config_json =
            to_text(merged(parse_json(variant.strategy.config_json), {{assignment.parameter, value}}));
        variant.label += fmt::format(" {}={}", assignment.parameter, text);
      });
    }
    contenders.insert(contenders.end(), variants.begin(), variants.end());
  }
  return contenders;
}

}  // namespace

int compare(const InputFlags& input, const CompareFlags& flags, const OutputFlags& output) {
  output.check();
  const Catalog catalog(flags.plugin_dirs);
  const Experiment experiment{
      .settings = settings_of(flags, input),
      .contenders = contenders_of(flags, catalog),
      .seed = input.seed,
      .repeats = flags.repeats,
      .bounds = !flags.no_bounds,
      .capacity = flags.capacity,
      .curves = !output.html.empty(),
      .threads = flags.threads != 0 ? flags.threads : std::max(std::thread::hardware_concurrency(), 1U),
      .progress = show_progress};
  output.write(run_experiment(experiment.settings.front().is_closed_loop() ? input.load_sessions() : input.load(),
                              catalog, experiment));
  return 0;
}

}  // namespace kvroute::bench
