#pragma once

#include <deque>
#include <mutex>

#include "engine/telemetry/request_summary.hpp"

namespace kvroute {

// The latest requests. The slow, the refused and the failed are also kept in lists of their own, where the many good
// requests do not push them out. Thread: any.
class RequestHistory {
 public:
  using Entry = std::shared_ptr<const RequestSummary>;
  enum class List { recent, slow, refused, failed };
  static constexpr std::array<std::string_view, 4> kListNames = {"recent", "slow", "refused", "failed"};

  // Each list keeps `size` requests.
  void add(Entry request, std::size_t size);
  // The latest with this id; null if there is none.
  Entry find(std::string_view id) const;
  // The newest first.
  std::vector<Entry> list(List which, std::size_t limit) const;

 private:
  bool is_slow(const RequestSummary& request, Duration stall);

  mutable std::mutex mutex_;
  std::array<std::deque<Entry>, kListNames.size()> lists_;
  double whole_s_ = 0, first_token_s_ = 0, stall_s_ = 0;  // What few requests exceed.
};

}  // namespace kvroute
