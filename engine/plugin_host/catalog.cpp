#include "engine/plugin_host/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"

namespace kvroute {

namespace fs = std::filesystem;

Catalog::Catalog(std::vector<std::string> folders) : folders_(std::move(folders)) {
  std::error_code error;
  for (const std::string& folder : folders_) {
    if (!fs::is_directory(folder, error)) throw InputError(fmt::format("the plugin folder {} does not exist", folder));
  }
  folders_.push_back(install_prefix() + "/lib/kvroute");
}

std::map<std::string, std::string> Catalog::files() const {
  std::map<std::string, std::string> found;
  for (const std::string& folder : folders_) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (entry.path().extension() != ".so") continue;
      // Cargo calls its output libNAME.so, and leaves a libNAME.d beside it.
      const std::string stem = entry.path().stem();
      const bool from_cargo = stem.starts_with("lib") && fs::exists(fs::path(entry).replace_extension(".d"), error);
      found.try_emplace(stem.substr(from_cargo ? 3 : 0), entry.path());
    }
  }
  return found;
}

std::vector<std::string> Catalog::names() const {
  std::vector<std::string> names;
  for (const auto& [name, path] : files()) names.push_back(name);
  return names;
}

void Catalog::fail(std::string_view name, std::string_view problem) const {
  throw InputError(
      fmt::format("strategy \"{}\": {}\navailable strategies: {}", printable(name), problem, listed(names())));
}

PluginFile Catalog::read(StrategyChoice& choice) const {
  const std::map<std::string, std::string> known = files();
  const std::string wanted(trim(choice.name));
  auto found = known.find(wanted);
  if (found == known.end())
    found = std::ranges::find_if(known, [&](const auto& file) { return equals_ignoring_case(file.first, wanted); });
  choice.name = found != known.end() ? found->first : wanted;
  if (found == known.end()) found = known.find("lib" + wanted);
  if (found == known.end()) {
    if (wanted.find('/') != std::string::npos || wanted.ends_with(".so"))
      fail(wanted, "give the name alone, without .so, and its folder with --plugin-dir or plugin_dirs");
    const std::string hint = suggest(wanted, names());
    fail(wanted, fmt::format("there is no file {}.so in {}{}", printable(wanted), listed(folders_),
                             hint.ends_with('?') ? " (" + hint + ")" : ""));
  }
  try {
    return PluginFile::read(found->second);
  } catch (const InputError& error) {
    fail(wanted, error.what());
  }
}

std::unique_ptr<Strategy> Catalog::create(const StrategyChoice& choice, const HostServices& services) const {
  StrategyChoice found = choice;
  PluginFile file = read(found);
  try {
    return std::make_unique<Strategy>(found, std::make_unique<Library>(std::move(file)), services);
  } catch (const InputError& error) {
    fail(found.name, error.what());
  }
}

}  // namespace kvroute
