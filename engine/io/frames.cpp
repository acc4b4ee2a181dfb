#include "engine/io/frames.hpp"

#include <array>
#include <new>
#include <utility>

namespace kvroute::io {
namespace {

constexpr std::size_t kFrameStep = 64, kLargestFrame = 4096;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kRoomForFrames = 0;  // It must see each frame end.
#else
constexpr std::size_t kRoomForFrames = 1 << 20;
#endif

struct SpareFrames {
  struct Link {
    Link* next;
  };

  ~SpareFrames() {
    for (Link*& first : by_steps) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
  }

  std::array<Link*, kLargestFrame / kFrameStep + 1> by_steps{};
  std::size_t room = kRoomForFrames;
};

thread_local SpareFrames spare_frames;

std::size_t steps_in(std::size_t bytes) { return (bytes + kFrameStep - 1) / kFrameStep; }

}  // namespace

void* take_frame(std::size_t bytes) {
  const std::size_t steps = steps_in(bytes);
  if (bytes > kLargestFrame || spare_frames.by_steps[steps] == nullptr) return ::operator new(steps * kFrameStep);
  spare_frames.room += steps * kFrameStep;
  SpareFrames::Link*& first = spare_frames.by_steps[steps];
  return std::exchange(first, first->next);
}

void keep_frame(void* frame, std::size_t bytes) noexcept {
  const std::size_t steps = steps_in(bytes);
  if (bytes > kLargestFrame || steps * kFrameStep > spare_frames.room) return ::operator delete(frame);
  spare_frames.room -= steps * kFrameStep;
  spare_frames.by_steps[steps] = new (frame) SpareFrames::Link{spare_frames.by_steps[steps]};
}

}  // namespace kvroute::io
