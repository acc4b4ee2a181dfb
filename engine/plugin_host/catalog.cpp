#include "engine/plugin_host/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "engine/base/input_error.hpp"
#include "engine/base/suggest.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {

namespace fs = std::filesystem;

Catalog::Catalog(std::vector<std::string> folders) : folders_(std::move(folders)) {
  std::error_code error;
  for (const std::string& folder : folders_) {
    if (!fs::is_directory(folder, error)) throw InputError(fmt::format("the plugin folder {} does not exist", folder));
  }
  folders_.push_back(fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib" / "kvroute");
}

std::map<std::string, std::string> Catalog::files() const {
  std::map<std::string, std::string> found;
  for (const std::string& folder : folders_) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (entry.path().extension() == ".so") found.try_emplace(entry.path().stem(), entry.path());
    }
  }
  return found;
}

std::unique_ptr<Strategy> Catalog::create(const StrategyChoice& choice, const HostServices& services) const {
  const std::map<std::string, std::string> known = files();
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& [name, path] : known) names.push_back(name);

  const std::string_view wanted = trim(choice.name);
  auto found = known.find(std::string(wanted));
  if (found == known.end()) {
    found = std::ranges::find_if(known, [&](const auto& file) { return equals_ignoring_case(file.first, wanted); });
  }
  try {
    if (found != known.end()) {
      return std::make_unique<Strategy>(StrategyChoice{found->first, choice.config_json},
                                        std::make_unique<Library>(found->second), services);
    }
    if (wanted.find('/') != std::string_view::npos || wanted.ends_with(".so")) {
      throw InputError("give the name alone, without .so, and its folder with --plugin-dir or plugin_dirs");
    }
    const std::string hint = suggest(wanted, names);
    throw InputError(fmt::format("there is no file {}.so in {}{}", printable(wanted), listed(folders_),
                                 hint.ends_with('?') ? " (" + hint + ")" : ""));
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("strategy \"{}\": {}\navailable strategies: {}", printable(wanted), error.what(), listed(names)));
  }
}

}  // namespace kvroute
