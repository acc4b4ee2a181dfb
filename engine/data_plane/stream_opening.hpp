#pragma once

#include <string>
#include <string_view>

namespace kvroute {

// Finds how a stream really begins, wherever its pieces were cut. Engines send comments while a request waits, and
// report a failure under status 200, as an event.
class StreamOpening {
 public:
  enum class Kind { not_yet, token, error };

  // Stays as it is once it is not `not_yet`.
  Kind take(std::string_view piece);

 private:
  Kind kind_ = Kind::not_yet;
  std::string line_;  // The start of the current one, without spaces.
};

}  // namespace kvroute
