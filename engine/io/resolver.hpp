// Name look-ups. Each name has a thread of its own, shared by all who ask meanwhile, so one that hangs delays no other.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/io/loop.hpp"

namespace kvroute::io {

// The IP addresses of a host now, which are none if there is no such name. Nothing if the look-up failed.
Task<std::optional<std::vector<std::string>>> resolve(Loop& loop, const std::string& host);

// The IP addresses at which to try a host, with the last that worked first. Where the look-up fails, finds nothing or
// takes over 250 ms, these are the addresses that were last found.
Task<std::vector<std::string>> addresses_to_try(Loop& loop, const std::string& host, Cancel& cancel);
// The first of those, with no look-up if the host has been found before. Empty if it has no address.
Task<std::string> address_in_use(Loop& loop, const std::string& host, Cancel& cancel);
void note_working_address(const std::string& host, const std::string& address);

}  // namespace kvroute::io
