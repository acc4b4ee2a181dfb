#include "budget.hpp"

#include <bit>
#include <cstdlib>
#include <ctime>

namespace script {
namespace {

constexpr int kInstructionsPerLook = 32;
constexpr double kBytesPerStep = 128;
constexpr std::chrono::nanoseconds kTimePerStep(30);  // So a call ends before the host takes it for a slow one.
// An allocation beyond a limit is granted up to here, and the next instruction fails. That one knows its line.
constexpr std::size_t kHardLimitBytes = Budget::kMemoryBytes * 3 / 2;
constexpr std::size_t kTextHeadBytes = 64;

// A table moves all its keys in one instruction when it grows, and with colliding keys that takes quadratic time. They
// are in a block of their own, of a power of two of 24 bytes.
bool is_for_too_many_keys(std::size_t bytes) {
  constexpr std::size_t kBytesPerKey = 24, kMostKeys = 65'536;
  return bytes > kMostKeys * kBytesPerKey && bytes % kBytesPerKey == 0 && std::has_single_bit(bytes / kBytesPerKey);
}

std::chrono::nanoseconds read(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Budget& Budget::of(lua_State* lua) {
  void* self = nullptr;
  lua_getallocf(lua, &self);
  return *static_cast<Budget*>(self);
}

lua_State* Budget::new_state() { return state_ = lua_newstate(allocate, this); }

void Budget::begin_call(std::int64_t steps) {
  lua_ = state_;
  breach_ = Breach::none;
  steps_left_ = static_cast<double>(steps);
  allowed_ = steps * kTimePerStep;
  last_tick_ = read(CLOCK_MONOTONIC_COARSE);
  deadline_.reset();
  lua_sethook(lua_, count, LUA_MASKCOUNT, kInstructionsPerLook);
}

// A busy machine must not fail a script, so it is the thread's own time that counts. To read that takes a system call,
// which is made only when the cheap clock has ticked.
bool Budget::is_late() {
  const std::chrono::nanoseconds tick = read(CLOCK_MONOTONIC_COARSE);
  if (tick == last_tick_) return false;
  last_tick_ = tick;
  const std::chrono::nanoseconds now = read(CLOCK_THREAD_CPUTIME_ID);
  if (!deadline_) deadline_ = now + allowed_;
  return now > *deadline_;
}

void Budget::note(Breach breach) {
  if (breach_ != Breach::none || lua_ == nullptr) return;
  breach_ = breach;
  lua_sethook(lua_, count, LUA_MASKCOUNT, 1);
}

void Budget::spend(double steps) {
  if (steps > 0) steps_left_ -= steps;
  if (steps_left_ < 0) note(Breach::steps);
  if (is_late()) note(Breach::time);
  if (breach_ != Breach::none) raise(lua_, "%s", describe_breach());
}

void Budget::allow_text(double bytes) {
  if (bytes > kTextBytes) note(Breach::text);
  spend(0);
}

const char* Budget::describe_breach() const {
  if (breach_ == Breach::steps) return "it ran into the limit on instructions for one call";
  if (breach_ == Breach::time) return "it ran into the limit on time for one call";
  if (breach_ == Breach::table) return "it ran into the limit of 65,536 keys in one table";
  return breach_ == Breach::memory ? "it ran into the limit of 64 MiB of memory"
                                   : "it ran into the limit of 128 KiB of memory for one string";
}

void Budget::count(lua_State* lua, lua_Debug* /*where*/) { of(lua).spend(kInstructionsPerLook); }

// For a new block, `old_size` is the type of the object.
void* Budget::allocate(void* self, void* block, std::size_t old_size, std::size_t size) {
  Budget& budget = *static_cast<Budget*>(self);
  const std::size_t had = block != nullptr ? old_size : 0;
  if (size == 0) {
    std::free(block);
    budget.used_bytes_ -= had;
    return nullptr;
  }
  if (size > had) {
    const std::size_t total = budget.used_bytes_ + (size - had);
    if (block == nullptr && old_size == LUA_TSTRING && size > kTextBytes + kTextHeadBytes) budget.note(Breach::text);
    if (block == nullptr && is_for_too_many_keys(size)) {
      budget.note(Breach::table);
      return nullptr;
    }
    if (total > kMemoryBytes) budget.note(Breach::memory);
    if (total > kHardLimitBytes) return nullptr;
    budget.steps_left_ -= static_cast<double>(size - had) / kBytesPerStep;
  }
  void* moved = std::realloc(block, size);
  if (moved != nullptr) budget.used_bytes_ += size - had;
  return moved;
}

}  // namespace script
