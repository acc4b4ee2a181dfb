#pragma once

#include <map>

#include "kvroute/strategy.h"
#include "registry/registry.hpp"

namespace kvroute {

// The candidates' labels, one name at a time. What a worker has is looked up once for each of its specs.
class LabelView {
 public:
  // Call it when the candidates change. It ends the life of every answer.
  void reset();
  // One entry for each of `workers`.
  const kvr_str* of(std::string_view name, std::span<Worker* const> workers);
  // The names that have lately been asked for.
  std::vector<std::string> asked() const;

 private:
  struct Known {
    std::shared_ptr<const WorkerSpec> spec;
    kvr_str value{};
  };
  struct Column {
    std::uint64_t filled_in = 0;  // The turn.
    std::vector<kvr_str> values;
    std::vector<Known> by_slot;
  };

  std::map<std::string, Column, std::less<>> columns_;
  std::uint64_t turn_ = 1;
};

}  // namespace kvroute
