// The memory of coroutines. A request has some twenty frames, and the large ones are slow to get from malloc.
#pragma once

#include <cstddef>

namespace kvroute::io {

// Each thread keeps those that it has ended for its next ones, up to 1 MiB. A frame may end on any thread, but not
// in a static or thread-local destructor.
void* take_frame(std::size_t bytes);
void keep_frame(void* frame, std::size_t bytes) noexcept;

}  // namespace kvroute::io
