// The program's operator new. A request allocates dozens of small blocks, and a busy loop has dozens of requests under
// way, where malloc keeps only seven free blocks of each size at hand. So each thread keeps more. They stay malloc's
// blocks, and any thread or library may free them.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Sanitizers must see every allocation.

#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

constexpr std::size_t kStep = 16;
constexpr std::size_t kSlack = 8;  // malloc's blocks hold this much more than a whole number of steps.
constexpr std::size_t kMaxSteps = 192;
constexpr std::size_t kKeptBytesOfEachSize = 32 << 10;

struct Block {
  Block* next;
};

struct Spares {
  Block* first;
  std::size_t bytes;
};

// The router's threads last as long as the process, so nothing gives these back.
constinit thread_local std::array<Spares, kMaxSteps> by_steps{};

}  // namespace

void* operator new(std::size_t size) {
  if (size <= (kMaxSteps - 1) * kStep) {
    const std::size_t steps = std::max<std::size_t>((size + kStep - kSlack - 1) / kStep, 1);
    if (Spares& spares = by_steps[steps]; spares.first != nullptr) {
      spares.bytes -= steps * kStep;
      return std::exchange(spares.first, spares.first->next);
    }
  }
  if (void* block = std::malloc(std::max<std::size_t>(size, 1))) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  const std::size_t steps = (malloc_usable_size(block) - kSlack) / kStep;
  if (steps == 0 || steps >= kMaxSteps || by_steps[steps].bytes >= kKeptBytesOfEachSize) return std::free(block);
  Spares& spares = by_steps[steps];
  spares = {new (block) Block{spares.first}, spares.bytes + steps* kStep};
}

void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

#endif
