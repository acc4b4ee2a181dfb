#pragma once

#include <mutex>

#include "engine/config/config.hpp"

namespace kvroute {

// The config in force. Thread-safe; whoever has got one keeps it through a reload.
class LiveConfig {
 public:
  explicit LiveConfig(const Config& first) : current_(std::make_shared<const Config>(first)) {}

  std::shared_ptr<const Config> get() const {
    const std::scoped_lock lock(mutex_);
    return current_;
  }

  // Puts `fresh` in force, less what only a restart can change. Returns the keys of that kind that differ.
  std::vector<std::string> replace(Config fresh);

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Config> current_;
};

// For Config::fixed_keys.
std::map<std::string_view, std::string> fixed_keys_of(const Json& document);

}  // namespace kvroute
