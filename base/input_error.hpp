#pragma once

#include <stdexcept>

namespace kvroute {

// Something that a user gave us is wrong. The message says what and how to fix it; a program exits with status 2.
class InputError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace kvroute
