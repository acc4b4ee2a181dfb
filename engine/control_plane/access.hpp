#pragma once

#include "engine/config/config.hpp"
#include "engine/http/message.hpp"

namespace kvroute {

// The refusal, if this request may not use the control port's routes.
std::optional<http::Response> check_access(const ControlConfig& rules, const http::Head& head, std::string_view client);

}  // namespace kvroute
