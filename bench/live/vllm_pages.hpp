// What other routers ask of a vLLM server before they use it well.
#pragma once

#include <string>
#include <string_view>

namespace kvroute::bench {

inline constexpr std::string_view kVersionPage = R"({"version":"simulated"})";

std::string models_page(std::string_view model);
// The answer of a route that ends in /render: the prompt as token ids.
std::string rendered(std::string_view prompt);

}  // namespace kvroute::bench
