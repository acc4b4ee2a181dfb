// An engine that has no salt shares its cache among all prompts that begin alike. A marker at their head keeps them
// apart.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvroute {

// The JSON object `body` with `marker` ahead of all text that a template could put first. The marker needs no escapes.
// Nothing if the body has no prompt that can take one, as with token ids.
std::optional<std::string> with_marker(std::string_view body, std::string_view marker);

}  // namespace kvroute
