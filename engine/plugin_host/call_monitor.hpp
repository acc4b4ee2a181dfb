#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace kvroute {

// Lets another thread see that a call into a plugin has not returned.
class CallMonitor {
 public:
  // One instance's calls, which never overlap.
  class Calls {
   public:
    // `monitor` may be null.
    Calls(CallMonitor* monitor, std::string plugin);
    Calls(const Calls&) = delete;
    Calls& operator=(const Calls&) = delete;
    ~Calls();

    // `call` is a string literal.
    void enter(const char* call) {
      count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      current_.store(call, std::memory_order_relaxed);
    }
    void leave() { current_.store(nullptr, std::memory_order_relaxed); }

   private:
    friend class CallMonitor;
    CallMonitor* monitor_;
    std::string plugin_;
    std::atomic<std::uint64_t> count_ = 0;
    std::atomic<const char*> current_ = nullptr;
    std::uint64_t count_seen_ = 0;  // This and the next are the monitor's.
    std::size_t looks_ = 0;
  };

  struct Stuck {
    std::string plugin;
    const char* call;
  };

  // Looks once. Returns a call that has been under way through the last `looks` of them.
  std::optional<Stuck> look(std::size_t looks);

 private:
  std::mutex mutex_;
  std::vector<Calls*> instances_;
};

}  // namespace kvroute
