// Claude Code begins its system text with a block that changes from request to request, and is no part of the prompt.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvroute {

inline constexpr std::string_view kBillingPrefix = "x-anthropic-billing-header";

// `block` is an item of `system`, as JSON.
bool is_billing_block(std::string_view block);
// The body of a request to the Messages API, without that block. Nothing if it has none.
std::optional<std::string> without_billing_block(std::string_view body);

}  // namespace kvroute
