// Large strings that a thread has done with, kept for its next bodies. A new one would be filled with zeros, and
// often be taken from the system page by page.
#pragma once

#include <string>

namespace kvroute::http {

// Of `size` bytes that may be anything, an earlier body included, with room for `padding` more.
std::string take_spare(std::size_t size, std::size_t padding);
// Each thread keeps up to 16 MiB, in strings of 8 KiB to 1 MiB.
void keep_spare(std::string text);

}  // namespace kvroute::http
