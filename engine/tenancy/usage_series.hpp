#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/tenancy/tally.hpp"

namespace kvroute {

// This router's own usage since it started, for metrics: under few names, all of them listed. Thread: any.
class UsageSeries {
 public:
  static constexpr std::size_t kMaxRows = 1000;

  struct Row {
    std::string tenant, model;
    Tally tally;
  };

  void add(UsedName tenant, UsedName model, const Tally& tally);
  // By tenant, and then by model.
  std::vector<Row> rows() const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Row> rows_;  // By a hash of both names.
};

}  // namespace kvroute
