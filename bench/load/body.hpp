#pragma once

#include "load.hpp"

namespace kvroute::bench {

// A request whose first tenth all share: a system prompt, and an agent's tools. The rest follows a serial, so all its
// blocks are new.
class Body {
 public:
  explicit Body(const Load& load);

  std::string_view fresh();

 private:
  std::string text_;
  std::size_t serial_at_;
};

std::string_view path_of(const Load& load);

}  // namespace kvroute::bench
