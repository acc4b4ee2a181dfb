#pragma once

#include "engine/routing/selector.hpp"

namespace kvroute {

// Holds the requests for which a filter has left no worker. They count towards no load, and none is ever forced onto
// a worker.
class FilteredLine {
 public:
  using Entry = WaitQueue::Entry;

  explicit FilteredLine(Selector& selector) : selector_(selector) {}

  // Hands `admit` the requests that the filters now let through, and those that have waited for `longest`. Returns
  // when to call it again if nothing happens.
  Time release(const std::function<void(Entry&)>& admit, Duration longest, Time now);
  WaitQueue& queue() { return queue_; }
  const WaitQueue& queue() const { return queue_; }

 private:
  Selector& selector_;
  WaitQueue queue_;
  WaitQueue::Rank cursor_ = WaitQueue::kBeforeAll;  // Where the pass over a long line goes on.
  Time paid_until_ = Time::min();
};

}  // namespace kvroute
