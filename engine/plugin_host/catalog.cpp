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

Catalog::Catalog(std::vector<std::string> folders)
    : shipped_(install_prefix() + "/lib/kvroute"), folders_(std::move(folders)) {
  std::error_code error;
  for (const std::string& folder : folders_) {
    if (!fs::is_directory(folder, error)) throw InputError(fmt::format("the plugin folder {} does not exist", folder));
  }
  folders_.insert(folders_.end(), {shipped_, shipped_ + "/stages"});
}

std::map<std::string, std::string> Catalog::files() const {
  std::map<std::string, std::string> found;
  for (const std::string& folder : folders_) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      // Editors keep hidden files beside the one that they have open.
      const std::string stem = entry.path().stem();
      if ((entry.path().extension() != ".so" && !is_script(entry.path())) || stem.starts_with('.')) continue;
      // Cargo calls its output libNAME.so, and leaves a libNAME.d beside it.
      const bool from_cargo = stem.starts_with("lib") && fs::exists(fs::path(entry).replace_extension(".d"), error);
      found.try_emplace(stem.substr(from_cargo ? 3 : 0), entry.path());
    }
  }
  return found;
}

std::vector<std::string> Catalog::strategies() const {
  std::vector<std::string> names;
  for (const auto& [name, path] : files()) {
    if (Library(PluginFile::read(path)).is_strategy()) names.push_back(name);
  }
  return names;
}

// Of a file that is not shipped, only loading it would tell the kind.
std::vector<std::string> Catalog::names(std::string_view kind) const {
  std::vector<std::string> names;
  for (const auto& [name, path] : files()) {
    if (!is_shipped(path) || path.starts_with(folders_.back() + "/") == (kind == "stage")) names.push_back(name);
  }
  return names;
}

void Catalog::fail(std::string_view kind, std::string_view name, std::string_view problem) const {
  throw InputError(fmt::format("{} \"{}\": {}\navailable {}: {}", kind, printable(name), problem,
                               kind == "stage" ? "stages" : "strategies", listed(names(kind))));
}

PluginFile Catalog::read_one(std::string_view kind, std::string& name) const {
  const std::map<std::string, std::string> known = files();
  const std::string wanted(trim(name));
  auto found = known.find(wanted);
  if (found == known.end())
    found = std::ranges::find_if(known, [&](const auto& file) { return equals_ignoring_case(file.first, wanted); });
  name = found != known.end() ? found->first : wanted;
  if (found == known.end()) found = known.find("lib" + wanted);
  if (found == known.end()) {
    if (wanted.find('/') != std::string::npos || wanted.ends_with(".so") || is_script(wanted))
      fail(kind, wanted, "give the name alone, without .so or .lua, and its folder with --plugin-dir or plugin_dirs");
    const std::string hint = suggest(wanted, names(kind));
    fail(kind, wanted,
         fmt::format("there is no file {0}.so or {0}.lua in {1}{2}", printable(wanted), listed(folders_),
                     hint.ends_with('?') ? " (" + hint + ")" : ""));
  }
  const fs::path twin = fs::path(found->second).replace_extension(is_script(found->second) ? ".so" : ".lua");
  if (std::error_code error; fs::exists(twin, error))
    fail(kind, wanted,
         fmt::format("{} has both a .so and a .lua of this name; remove one", twin.parent_path().string()));
  try {
    return PluginFile::read(found->second);
  } catch (const InputError& error) {
    fail(kind, wanted, error.what());
  }
}

std::vector<PluginFile> Catalog::read(StrategyChoice& choice) const {
  std::vector<PluginFile> found;
  found.push_back(read_one("strategy", choice.name));
  for (StageChoice& stage : choice.with) found.push_back(read_one("stage", stage.name));
  return found;
}

std::unique_ptr<Strategy> Catalog::create(const StrategyChoice& choice, const HostServices& services) const {
  StrategyChoice respelled = choice;
  std::vector<PluginFile> found = read(respelled);
  try {
    return std::make_unique<Strategy>(respelled, std::move(found), services);
  } catch (const InputError& error) {
    if (!choice.with.empty()) throw;
    throw InputError(fmt::format("{}\navailable strategies: {}", error.what(), listed(names("strategy"))));
  }
}

}  // namespace kvroute
