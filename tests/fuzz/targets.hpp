// One function for each parser that we wrote. Each aborts if a property fails.
#pragma once

#include <string>
#include <string_view>

namespace kvroute::fuzz {

// `target` is the name of a folder under corpus/.
void run(std::string_view target, const std::string& input);

}  // namespace kvroute::fuzz
