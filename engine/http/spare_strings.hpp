// Large strings that a thread has done with, kept for its next bodies. A new one would be filled with zeros, and
// often be taken from the system page by page.
#pragma once

#include <string>

namespace kvroute::http {

// Has room for `size` bytes and `padding`. It may be shorter than `size`, since it touches no more than 64 KiB of new
// memory. Its bytes may be anything, an earlier body included.
std::string take_spare(std::size_t size, std::size_t padding);
// Each thread keeps up to 16 MiB, in strings of 1 KiB to 1 MiB.
void keep_spare(std::string text);

}  // namespace kvroute::http
