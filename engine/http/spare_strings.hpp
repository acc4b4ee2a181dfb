// Large strings that a thread has done with, kept for its next bodies. A new one would be filled with zeros, and
// often be taken from the system page by page.
#pragma once

#include <cstdint>
#include <string>

namespace kvroute::http {

inline constexpr std::size_t kParserPadding = 64;

// Has room for a body of that length and the padding. A claimed length is not believed beyond 512 KiB until the bytes
// come. It may be shorter than its room, since it touches no more than 64 KiB of new memory. Its bytes may be anything,
// an earlier body included.
std::string take_spare(std::uint64_t claimed);
// Each thread keeps up to 16 MiB, in strings of 1 KiB to 1 MiB.
void keep_spare(std::string text);

}  // namespace kvroute::http
