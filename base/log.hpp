// The log, on standard error. Prompts and keys never go here.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace kvroute::log {

enum class Level { debug, info, warn, error, off };

void set_level(Level level);
bool enabled(Level level);
// One JSON object a line, with `time`, `level` and `message`, in place of text.
void set_json(bool json);

// An event with fields of its own, whatever the level. `fields` are the members of a JSON object, without its braces.
void event(std::string_view name, std::string_view fields);
// Writes a line at once, ahead of the queue and whatever the level: for what must be seen before the process ends.
void write_now(Level level, std::string_view message);
// The same for an error in a signal handler: it takes no lock and allocates nothing. It joins the `pieces`.
void write_last(std::initializer_list<std::string_view> pieces);
// Never waits for the terminal: if it falls 8,192 lines behind, the oldest are dropped. Control characters are
// replaced, so that users' text cannot forge a line.
void write(Level level, std::string_view message);

// Lets through 20 lines in each ten seconds, for what a client or a node can cause at any rate. Thread: any.
class Throttle {
 public:
  bool allows();

 private:
  std::atomic<std::int64_t> period_ = 0, lines_ = 0;
};

template <class... Args>
void at(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
}
template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::info, format, std::forward<Args>(args)...);
}
template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::warn, format, std::forward<Args>(args)...);
}

}  // namespace kvroute::log
