#include "registry/nodes/engine_state.hpp"

namespace kvroute {

void ResidentAdapters::use(std::string_view adapter) {
  std::erase(names_, adapter);
  names_.emplace(names_.begin(), adapter);
  if (names_.size() > limit_) names_.resize(limit_);
}

void ResidentAdapters::report(const std::vector<std::string>& running, std::size_t limit) {
  limit_ = std::clamp<std::size_t>(std::max(limit, running.size()), 1, 256);
  if (names_.size() > limit_) names_.resize(limit_);
  for (const std::string& adapter : running) use(adapter);
}

}  // namespace kvroute
