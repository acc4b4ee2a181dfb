#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// `did you mean "x"?` if `word` is a near miss of one of `known`; otherwise `known: a, b, c`.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

}  // namespace kvroute
