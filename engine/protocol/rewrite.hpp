#pragma once

#include "engine/protocol/scan.hpp"

namespace kvroute {

// `body` without the router's members, and with `context` in front of its prompt: as a first system message, or
// before the text and a line feed. Every other byte stays. `scan` must be of this body, and an empty context adds
// nothing. Nothing is returned if the result would be over `max_bytes`.
std::optional<std::string> rewrite_body(std::string_view body, const Scan& scan, std::string_view context,
                                        std::size_t max_bytes);

// Adds a last member, which wins over an earlier one of its name. `body` is a JSON object.
void add_member(std::string& body, std::string_view member);

}  // namespace kvroute
