#pragma once

#include <map>

#include "engine/plugin_host/strategy.hpp"

namespace kvroute {

// Finds plugins by name: NAME.so or NAME.lua in the given folders, in order, then among those shipped with this
// program.
class Catalog {
 public:
  // Throws InputError if a folder is missing.
  explicit Catalog(std::vector<std::string> folders);

  // Name to path, of every file in the folders now.
  std::map<std::string, std::string> files() const;
  // The names of all but the stages. It loads each file to tell.
  std::vector<std::string> strategies() const;
  bool is_shipped(const std::string& path) const { return path.starts_with(shipped_ + "/"); }
  // Fresh copies of the files for `choice`, whose names it respells as the files do. Throws InputError with the cause
  // and the plugins available.
  std::vector<PluginFile> read(StrategyChoice& choice) const;
  // Reads the files, loads them and makes an instance. Throws likewise.
  std::unique_ptr<Strategy> create(const StrategyChoice& choice, const HostServices& services) const;

 private:
  // `kind` is "strategy" or "stage".
  std::vector<std::string> names(std::string_view kind) const;
  PluginFile read_one(std::string_view kind, std::string& name) const;
  [[noreturn]] void fail(std::string_view kind, std::string_view name, std::string_view problem) const;

  std::string shipped_;
  std::vector<std::string> folders_;
};

}  // namespace kvroute
