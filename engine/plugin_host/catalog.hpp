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
  // A fresh copy of the file for `choice`, whose name it respells as the file does. Throws InputError with the cause
  // and the strategies available.
  PluginFile read(StrategyChoice& choice) const;
  // Reads the file, loads it and makes an instance. Throws likewise.
  std::unique_ptr<Strategy> create(const StrategyChoice& choice, const HostServices& services) const;

 private:
  std::vector<std::string> names() const;
  [[noreturn]] void fail(std::string_view name, std::string_view problem) const;

  std::vector<std::string> folders_;
};

}  // namespace kvroute
