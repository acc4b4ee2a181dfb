#pragma once

#include "engine/http/message.hpp"
#include "engine/request/refusal.hpp"

namespace kvroute {

// Claude Code gives up on a longer one.
inline constexpr std::chrono::seconds kLongestRetryAfter(60);

// An error of the router's own on the data port.
struct ApiError {
  unsigned status = 400;
  std::string_view code;
  std::string message;
  std::string_view param;                          // The field at fault, if one is.
  Duration retry_after = std::chrono::seconds(1);  // Where a retry may help.

  // In the shape that the API's clients expect.
  http::Response response(Api api) const;
};

ApiError error_for(const Refusal& refusal, std::string_view model);

}  // namespace kvroute
