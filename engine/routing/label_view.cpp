#include "engine/routing/label_view.hpp"

namespace kvroute {

void LabelView::reset() {
  constexpr std::size_t kMostNames = 32;  // A plugin may take a name from a client's header.
  ++turn_;
  if (columns_.size() > kMostNames) columns_.clear();
}

const kvr_str* LabelView::of(std::string_view name, std::span<Worker* const> workers) {
  auto found = columns_.find(name);
  if (found == columns_.end()) found = columns_.emplace(name, Column()).first;
  Column& column = found->second;
  if (std::exchange(column.filled_in, turn_) == turn_) return column.values.data();
  column.values.resize(workers.size());
  for (std::size_t i = 0; i < workers.size(); ++i) {
    const Worker& worker = *workers[i];
    if (worker.handle.slot >= column.by_slot.size()) column.by_slot.resize(worker.handle.slot + 1);
    Known& known = column.by_slot[worker.handle.slot];
    if (known.spec != worker.spec) {
      const auto label = worker.spec->labels.find(name);
      known = {worker.spec,
               label == worker.spec->labels.end() ? kvr_str{} : kvr_str{label->second.data(), label->second.size()}};
    }
    column.values[i] = known.value;
  }
  return column.values.data();
}

std::vector<std::string> LabelView::asked() const {
  std::vector<std::string> names;
  names.reserve(columns_.size());
  for (const auto& [name, column] : columns_) names.push_back(name);
  return names;
}

}  // namespace kvroute
