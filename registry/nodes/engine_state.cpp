#include "registry/nodes/engine_state.hpp"

namespace kvroute {

void ResidentAdapters::use(std::string_view adapter) {
  std::erase(names_, adapter);
  names_.emplace(names_.begin(), adapter);
  if (names_.size() > slots_) names_.resize(slots_);
}

void ResidentAdapters::report(const std::vector<std::string>& running, std::size_t slots) {
  slots_ = std::clamp<std::size_t>(std::max(slots, running.size()), 1, 256);
  if (names_.size() > slots_) names_.resize(slots_);
  for (const std::string& adapter : running) use(adapter);
}

}  // namespace kvroute
