#pragma once

#include <map>

#include "engine/plugin_host/strategy.hpp"

namespace kvroute {

// Finds strategies by name: NAME.so in the given folders, in order, then among those shipped with this program.
class Catalog {
 public:
  // Throws InputError if a folder is missing.
  explicit Catalog(std::vector<std::string> folders);

  // Name to path, of every file in the folders now.
  std::map<std::string, std::string> files() const;
  // Loads the file afresh. Throws InputError with the cause and the strategies available.
  std::unique_ptr<Strategy> create(const StrategyChoice& choice, const HostServices& services) const;

 private:
  std::vector<std::string> folders_;
};

}  // namespace kvroute
