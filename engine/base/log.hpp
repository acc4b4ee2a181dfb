// The log, on standard error. Prompts and keys never go here.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace kvroute::log {

enum class Level { debug, info, warn, error, off };

void set_level(Level level);
bool enabled(Level level);
// Never waits for the terminal: if it falls 8,192 lines behind, the oldest are dropped. Control characters are
// replaced, so that users' text cannot forge a line.
void write(Level level, std::string_view message);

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
