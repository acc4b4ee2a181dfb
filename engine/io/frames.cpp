#include "engine/io/frames.hpp"

#include <array>
#include <new>
#include <utility>

namespace kvroute::io {
namespace {

constexpr std::size_t kStep = 64;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kKeptOfEachSize = 0;  // Reuse would hide a use after free.
#else
constexpr std::size_t kKeptOfEachSize = 128;
#endif

struct Spares {
  struct Frame {
    Frame* next;
  };
  Frame* first = nullptr;
  std::size_t room = kKeptOfEachSize;

  ~Spares() {
    while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    room = 0;
  }
};

thread_local std::array<Spares, 48> by_steps;

}  // namespace

void* allocate_frame(std::size_t size) {
  const std::size_t steps = (size + kStep - 1) / kStep;
  if (steps >= by_steps.size() || by_steps[steps].first == nullptr) return ::operator new(steps * kStep);
  Spares& spares = by_steps[steps];
  ++spares.room;
  return std::exchange(spares.first, spares.first->next);
}

void free_frame(void* frame, std::size_t size) noexcept {
  const std::size_t steps = (size + kStep - 1) / kStep;
  if (steps >= by_steps.size() || by_steps[steps].room == 0) return ::operator delete(frame);
  Spares& spares = by_steps[steps];
  --spares.room;
  spares.first = new (frame) Spares::Frame{spares.first};
}

}  // namespace kvroute::io
