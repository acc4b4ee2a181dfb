#include "engine/config/config.hpp"

#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/base/files.hpp"
#include "engine/base/input_error.hpp"
#include "engine/config/document.hpp"
#include "engine/config/sections.hpp"
#include "registry/text.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

void read_strategy(const Setting& setting, StrategyChoice& choice) {
  if (setting.is_text()) {
    setting.text(choice.name);
    return;
  }
  setting.object([&](Keys& keys) {
    keys["name"].text(choice.name);
    if (const Setting parameters = keys["config"]; !parameters.map().empty())
      choice.config_json = to_text(parameters.json());
  });
}

void read_knowledge(const Setting& setting, KnowledgeConfig& knowledge) {
  setting.object([&](Keys& keys) {
    keys["refresh_s"].seconds(knowledge.refresh);
    keys["timeout_s"].seconds(knowledge.timeout);
    keys["page_size"].integer(knowledge.page_size, 1, 1'000'000);
    keys["max_items"].integer(knowledge.max_items, 1, 1'000'000'000);
    keys["cache_bytes"].integer(knowledge.cache_bytes, 0, 1ULL << 40U);
    keys["on_missing"].either(knowledge.missing_is_error, "error", "serve");
  });
}

void read_timeouts(const Setting& setting, Timeouts& timeouts) {
  setting.object([&](Keys& keys) {
    keys["connect_s"].seconds(timeouts.connect);
    keys["first_byte_s"].seconds(timeouts.first_byte);
    keys["idle_s"].seconds(timeouts.idle);
    keys["reply_s"].seconds(timeouts.reply);
    keys["drain_s"].seconds(timeouts.drain);
  });
}

void read_root(Keys& keys, ConfigReader& reader) {
  Config& config = reader.config;
  keys["listen"].listen_address(config.listen);
  keys["control"].object([&](Keys& control) { control["listen"].listen_address(config.control.listen); });
  keys["threads"].integer(config.threads, 1, kMaxThreads);
  read_strategy(keys["strategy"], config.strategy);
  keys["plugin_dirs"].texts(config.plugin_dirs);
  for (std::string& folder : config.plugin_dirs) folder = reader.beside_file(folder);
  read_workers(keys["workers"], reader);
  read_kdns(keys["kdns"], reader);
  read_knowledge(keys["knowledge"], config.knowledge);
  keys["health"].object([&](Keys& health) { health["interval_s"].seconds(config.health_interval); });
  read_timeouts(keys["timeouts"], config.timeouts);
  keys["limits"].object([&](Keys& limits) { limits["max_body_bytes"].integer(config.max_body_bytes, 1, 1U << 30U); });
  keys["log"].object([&](Keys& log) { read_log_level(log["level"], config.log_level); });
}

}  // namespace

std::string ConfigReader::beside_file(const std::string& relative) const {
  return (std::filesystem::path(path).parent_path() / relative).lexically_normal();
}

std::string ConfigReader::secret(const Setting& variable) {
  std::string name;
  variable.text(name);
  if (name.empty()) return "";
  // Never echoed: people paste the key itself here.
  if (name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    variable.fail("must be the name of an environment variable that holds the key, not the key itself");
  }
  const auto found = environment.find(name);
  const std::string value(found == environment.end() ? "" : trim(found->second));
  if (value != printable(value, value.size())) variable.fail(fmt::format("{} holds a control character", name));
  if (value.empty()) {
    config.unset_variables.push_back(
        fmt::format("{}: {}: the environment variable {} is not set; export it", config.source, variable.path(), name));
  }
  return value;
}

void read_log_level(const Setting& setting, log::Level& level) {
  if (!setting.given()) return;
  std::string word;
  setting.text(word);
  word = ascii_lower(word);
  const std::vector<std::string> names = {"debug", "info", "warn", "error", "off"};
  const auto found = std::ranges::find(names, word == "warning" ? "warn" : word);
  if (found == names.end()) setting.fail("must be one of " + listed(names));
  level = static_cast<log::Level>(found - names.begin());
}

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

Config config_from(const Json& document, const std::string& path, const Environment& environment) {
  ConfigReader reader{path, environment};
  reader.config.source = file_label(path);
  try {
    Setting(document, "").object([&](Keys& keys) { read_root(keys, reader); });
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file_label(path), error.what()));
  }
  return std::move(reader.config);
}

Config read_config(const std::string& path, const Environment& environment) {
  return config_from(read_document(path, RepeatedKeys::refuse), path, environment);
}

}  // namespace kvroute
