#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "values.hpp"

namespace script {

// What one Lua state may use. Steps are instructions, and the work of library calls and of allocations in the same
// unit, so a call that runs out does so in every run. A few instructions take long, such as comparing long texts, so
// the processor's time has a limit too, far above what the steps usually take.
//
// Once a call has broken a limit, each of its instructions raises the error again, so pcall cannot go on from it.
class Budget {
 public:
  static constexpr std::size_t kMemoryBytes = 64 << 20;
  static constexpr std::size_t kTextBytes = 128 << 10;

  enum class Breach { none, steps, time, memory, text, table };

  static Budget& of(lua_State* lua);

  // Null if there is no memory. One at a time, and it must be closed before this ends.
  lua_State* new_state();
  void begin_call(std::int64_t steps);
  void end_call() { lua_ = nullptr; }

  // Both raise the error if a limit is broken.
  void spend(double steps);
  void allow_text(double bytes);

  Breach breach() const { return breach_; }
  const char* describe_breach() const;
  std::size_t used_bytes() const { return used_bytes_; }

 private:
  static void* allocate(void* self, void* block, std::size_t old_size, std::size_t size);
  static void count(lua_State* lua, lua_Debug* /*where*/);
  void note(Breach breach);
  bool is_late();

  lua_State* state_ = nullptr;
  lua_State* lua_ = nullptr;  // The state, during a call.
  Breach breach_ = Breach::none;
  double steps_left_ = 0;
  std::size_t used_bytes_ = 0;
  std::chrono::nanoseconds allowed_{}, last_tick_{};
  std::optional<std::chrono::nanoseconds> deadline_;  // By the thread's own clock.
};

}  // namespace script
