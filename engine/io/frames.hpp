// Memory for coroutine frames. A request makes dozens, of the same few sizes, so each thread keeps some for reuse.
#pragma once

#include <cstddef>

namespace kvroute::io {

void* allocate_frame(std::size_t size);
void free_frame(void* frame, std::size_t size) noexcept;

}  // namespace kvroute::io
