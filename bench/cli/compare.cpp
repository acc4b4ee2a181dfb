#include <nlohmann/json.hpp>
#include <thread>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/sim/quotes.hpp"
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

// Of a flag that may be repeated, and may have commas.
std::vector<std::string> items_of(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  for (const std::string& list : lists) {
    for (const std::string_view item : split(list, ',')) items.emplace_back(item);
  }
  return items;
}

// Discovered workers are not in the file, so one of each such pool stands for them.
std::shared_ptr<const Config> simulated_config(const std::string& path) {
  Config config = read_config(path, process_environment());
  std::vector<WorkerSpec> workers;
  for (const WorkerSpec& server : config.workers) std::ranges::copy(ranks_of(server), std::back_inserter(workers));
  for (const PoolConfig& pool : config.pools) {
    if (pool.discovery != DiscoveryConfig() || workers.empty()) workers.push_back(pool.worker_defaults);
  }
  config.workers = std::move(workers);
  return std::make_shared<const Config>(std::move(config));
}

// What the files say. Flags overrule it.
void read_files(const CompareFlags& flags, Setting& setting) {
  if (!flags.profile.empty()) setting.adopt(load_profile(flags.profile));
  if (flags.config.empty()) return;
  const Config& config = *(setting.config = simulated_config(flags.config));
  if (std::ranges::none_of(config.workers, &std::string::empty, &WorkerSpec::id))
    setting.workers = static_cast<double>(config.workers.size());
  if (std::ranges::any_of(config.workers,
                          [](const WorkerSpec& each) { return each.transfer.connector != Connector::none; }))
    setting.link_gb_per_s = Setting::kUsualLinkGbPerS;
  setting.max_wait_s = to_seconds(config.queue.max_wait);
  setting.admission_wait_s = to_seconds(config.queue.max_wait_for_room);
  setting.shortlist_above = static_cast<double>(config.plugins.shortlist_above);
}

Catalog catalog_of(const CompareFlags& flags, const Setting& setting) {
  std::vector<std::string> folders = flags.plugin_dirs;
  if (setting.config) std::ranges::copy(setting.config->plugin_dirs, std::back_inserter(folders));
  return Catalog(std::move(folders));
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
  settings[0].is_by_tenant = !flags.by.empty();
  read_files(flags, settings[0]);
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

// Of STRATEGY[+STAGE...]. A plugin's own name may have a plus in it.
StrategyChoice choice_named(const std::string& text, const Catalog& catalog) {
  const std::vector<std::string_view> parts = split(text, '+');
  if (parts.size() < 2 || catalog.files().contains(text)) return {text};
  if (parts.size() > 1 + kMaxStages) throw InputError(fmt::format("--strategies: over {} stages", kMaxStages));
  StrategyChoice choice{std::string(parts.front())};
  for (const std::string_view stage : std::span(parts).subspan(1)) choice.with.push_back({std::string(stage)});
  return choice;
}

// Null if the choice has no such plugin.
std::string* parameters_of(StrategyChoice& choice, std::string_view plugin) {
  if (equals_ignoring_case(choice.name, plugin)) return &choice.config_json;
  const auto stage = std::ranges::find_if(
      choice.with, [&](const StageChoice& each) { return equals_ignoring_case(each.name, plugin); });
  return stage == choice.with.end() ? nullptr : &stage->config_json;
}

std::vector<Contender> contenders_of(const CompareFlags& flags, const Catalog& catalog, const Config* config) {
  std::vector<std::string> names = items_of(flags.strategies);
  if (names.empty() && config == nullptr) names = catalog.strategies();
  std::vector<Assignment> assignments;
  for (const std::string& text : flags.parameters) {
    const Assignment& assignment = assignments.emplace_back(assignment_in(text));
    const auto has_it = [&](const std::string& name) {
      StrategyChoice choice = choice_named(name, catalog);
      return parameters_of(choice, assignment.strategy) != nullptr;
    };
    if (std::ranges::none_of(names, has_it)) {
      throw InputError(fmt::format("--set: {} is not among the strategies compared: {}", printable(assignment.strategy),
                                   listed(names)));
    }
  }

  std::vector<Contender> contenders;
  if (config != nullptr)
    contenders.push_back(
        {config->pools.size() > 1 ? "the config" : config->router_settings().pools.front().strategy.full_name()});
  for (const std::string& name : names) {
    std::vector<Contender> variants = {{name, choice_named(name, catalog)}};
    for (const Assignment& assignment : assignments) {
      if (parameters_of(variants.front().strategy.value(), assignment.strategy) == nullptr) continue;
      cross(variants, assignment.values, [&](Contender& variant, std::string_view text) {
        const Json value = parse_number(text) ? Json(*parse_number(text))
                                              : (text == "true" || text == "false" ? Json(text == "true") : Json(text));
        std::string& parameters = *parameters_of(variant.strategy.value(), assignment.strategy);
        parameters = to_text(merged(parse_json(parameters), {{assignment.parameter, value}}));
        variant.label += fmt::format(" {}={}", assignment.parameter, text);
      });
    }
    contenders.insert(contenders.end(), variants.begin(), variants.end());
  }
  return contenders;
}

std::vector<Quote> quotes_wanted(const SizeFlags& flags) {
  const std::vector<std::string> profiles = items_of(flags.profiles), prices = items_of(flags.prices);
  std::vector<Quote> quotes(std::max<std::size_t>(profiles.size(), 1));
  if (prices.size() > 1 && prices.size() != quotes.size())
    throw InputError(fmt::format("--price: there are {} prices for {} profiles; give one for each, or one for all",
                                 prices.size(), quotes.size()));
  for (std::size_t i = 0; i < quotes.size(); ++i) {
    if (!profiles.empty()) quotes[i].profile = profiles[i];
    if (prices.empty()) continue;
    const std::string& price = prices[i % prices.size()];
    quotes[i].gpu_price = parse_number(price);
    if (quotes[i].gpu_price.value_or(0) <= 0)
      throw InputError(
          fmt::format("--price: must be a number above 0, without a currency, not \"{}\"", printable(price)));
  }
  return quotes;
}

}  // namespace

int compare(const InputFlags& input, const CompareFlags& flags, const OutputFlags& output) {
  output.check();
  const std::vector<Setting> settings = settings_of(flags, input);
  const Catalog catalog = catalog_of(flags, settings.front());
  const Experiment experiment{
      .settings = settings,
      .contenders = contenders_of(flags, catalog, settings.front().config.get()),
      .seed = input.seed,
      .repeats = flags.repeats.value_or(1),
      .bounds = !flags.no_bounds && flags.config.empty(),
      .capacity = flags.capacity,
      .curves = !output.html.empty(),
      .threads = flags.threads != 0 ? flags.threads : std::max(std::thread::hardware_concurrency(), 1U),
      .progress = show_progress};
  output.write(run_experiment(experiment.settings.front().is_closed_loop() ? input.load_sessions() : input.load(),
                              catalog, experiment));
  return 0;
}

int size(const InputFlags& input, const CompareFlags& flags, const SizeFlags& sizing, const OutputFlags& output) {
  output.check();
  if (!flags.knobs.at("workers").empty() || !flags.knobs.at("prefill-workers").empty())
    throw InputError("--workers and --prefill-workers are what size finds; to bound the search, give --max-workers");
  std::vector<Objective> objectives;
  for (const std::string& text : items_of(sizing.objectives)) objectives.emplace_back(text);
  if (objectives.empty()) throw InputError("--slo: name a goal, such as 'ttft.p99<2s'");
  std::vector<Quote> quotes = quotes_wanted(sizing);
  std::vector<Sizing> wanted;
  for (Quote& quote : quotes) {
    CompareFlags own = flags;
    own.profile = quote.profile;
    const std::vector<Setting> settings = settings_of(own, input);
    Setting setting = settings.front();
    if (flags.strategies.empty() && !setting.config) own.strategies = {StrategyChoice().name};
    const std::vector<Contender> contenders =
        contenders_of(own, catalog_of(flags, setting), flags.strategies.empty() ? setting.config.get() : nullptr);
    if (settings.size() != 1 || contenders.size() != 1)
      throw InputError("size takes one strategy, and one value for each flag");
    if (setting.is_closed_loop()) setting.seconds = std::max(setting.seconds / 2, kShortestSizingS);
    if (setting.is_closed_loop() && flags.knobs.at("steady").empty()) setting.steady = 1;
    quote.hardware = setting.hardware_of(0);
    wanted.push_back({setting, contenders.front(), objectives, sizing.max_workers, show_progress});
  }
  const Catalog catalog = catalog_of(flags, wanted.front().setting);
  const Demand demand = input.demand(wanted.front().setting.is_closed_loop(), flags.repeats.value_or(Demand().seeds));
  for (std::size_t i = 0; i < quotes.size(); ++i) quotes[i].sized = find_size(demand, catalog, wanted[i]);
  output.write(report_of(quotes, sizing.max_workers));
  return std::ranges::any_of(quotes, &Quote::is_usable) ? 0 : 1;
}

}  // namespace kvroute::bench
