#pragma once

#include "engine/routing/selector.hpp"

namespace kvroute {

// Holds the requests that FairShares keeps from the strategy until it is their tenant's turn.
class TenantLines {
 public:
  using Entry = WaitQueue::Entry;

  explicit TenantLines(Selector& selector) : selector_(selector) {}

  // These three are for the request that the selector has loaded. The first gives it a stake.
  void join(const Entry& entry, const Pool& pool, Time now);
  // Charges its tenant and returns true, unless it has to stand in line.
  bool let_in(const Entry& entry, bool may_wait, Time now);
  // Call it on an entry that is then added to queue().
  void line_up(Entry& entry, Time now);

  // Hands `admit` the requests whose turn has come, up to `limit`. Returns when to try again if nothing happens.
  Time release(const std::function<void(Entry&)>& admit, std::size_t limit, Time now);
  // Takes out the last request of the line that is longest for its weight: among one model's, or else among all.
  // Nothing if that line has none here.
  std::optional<Entry> take_excess(const FairShares* among = nullptr);
  WaitQueue& queue() { return queue_; }
  const WaitQueue& queue() const { return queue_; }

 private:
  FairShares::Outlook outlook();
  // Returns when to try again, or nothing if the first request of the next line may go now.
  std::optional<Time> blocked_until(const Entry& first, Time now);

  Selector& selector_;
  std::uint64_t lines_ = 0;
  // By the Worker::pool of their workers, and the canonical name of their model.
  std::map<std::uint32_t, std::map<std::string, std::shared_ptr<FairShares>, std::less<>>> shares_;
  std::size_t swept_at_ = 0;  // The size after the last sweep of the idle ones.
  std::vector<std::shared_ptr<FairShares>> with_lines_;
  WaitQueue queue_;
};

}  // namespace kvroute
