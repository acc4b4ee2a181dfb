#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/random_hex.hpp"

namespace kvroute {

// Keeps this router's moves between llama.cpp servers out of each other's slots and files. Thread: any.
class SlotLeases {
 public:
  using Lease = std::shared_ptr<const std::string>;

  // Null if another move has it.
  Lease take(std::string name) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = taken_.insert(std::move(name));
    if (!is_new) return nullptr;
    return {&*entry, [this, at = entry](const std::string*) {
              const std::scoped_lock held(mutex_);
              taken_.erase(at);
            }};
  }

  // No server deletes a file, so names are used again.
  std::string take_file_name() {
    const std::scoped_lock lock(mutex_);
    if (idle_files_.empty()) return "kvroute-" + random_hex(16) + ".bin";
    std::string name = std::move(idle_files_.back());
    idle_files_.pop_back();
    return name;
  }
  void give_back_file_name(std::string name) {
    const std::scoped_lock lock(mutex_);
    idle_files_.push_back(std::move(name));
  }

 private:
  std::mutex mutex_;
  std::set<std::string> taken_;
  std::vector<std::string> idle_files_;
};

}  // namespace kvroute
