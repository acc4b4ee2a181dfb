#include "bench/model/profiles.hpp"

#include <filesystem>

#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "commands.hpp"

namespace kvroute::bench {

std::vector<std::string> hardware_names() {
  std::vector<std::string> names;
  names.reserve(kHardware.size());
  for (const Hardware& each : kHardware) names.emplace_back(each.name);
  return names;
}

WorkerSpec load_profile(const std::string& name) {
  WorkerSpec profile;
  if (std::error_code ignored;
      name == "-" || name.find_first_of("./") != std::string::npos || std::filesystem::exists(name, ignored)) {
    read_profile_file(name, profile);
    return profile;
  }
  const auto* found = std::ranges::find_if(
      kHardware, [&](const Hardware& each) { return equals_ignoring_case(each.name, trim(name)); });
  if (found == kHardware.end()) {
    throw InputError(fmt::format("--profile: there is no file or hardware \"{}\"; {}", printable(name),
                                 suggest(name, hardware_names())));
  }
  std::tie(profile.costs, profile.cache_tokens) = std::tie(found->costs, found->cache_tokens);
  return profile;
}

}  // namespace kvroute::bench
