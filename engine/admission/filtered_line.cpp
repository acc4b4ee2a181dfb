#include "engine/admission/filtered_line.hpp"

namespace kvroute {
namespace {

// A round asks about this many from the head of the line, and as many again of the rest, by turns.
constexpr std::size_t kAskedInVain = 16;
constexpr std::size_t kMostReleased = 256;
// At most 5,000 requests a second are asked about in vain.
constexpr std::chrono::microseconds kPriceOfAsking(200);
// A filter may go by the time, or by anything else that brings no event.
constexpr std::chrono::milliseconds kLatestLook(100);

}  // namespace

Time FilteredLine::release(const std::function<void(Entry&)>& admit, Duration longest, Time now) {
  std::size_t released = 0, in_vain = 0;
  const auto hand_over = [&](const Entry& entry) {
    Entry taken = *queue_.take(entry.ticket);
    ++released;
    admit(taken);
  };
  while (!queue_.empty() && now - queue_.oldest()->since >= longest && released < kMostReleased)
    hand_over(*queue_.oldest());

  // Returns the rank of the last that it has asked about, or kBeforeAll at the end of the line.
  const auto ask_after = [&](WaitQueue::Rank rank) {
    for (const std::size_t enough = in_vain + kAskedInVain; in_vain < enough && released < kMostReleased;) {
      const Entry* entry = queue_.first_after(rank);
      if (entry == nullptr) return WaitQueue::kBeforeAll;
      rank = entry->rank();
      const std::variant<Pool*, Refusal> loaded = selector_.load(*entry->request, now - entry->since, {}, now);
      const auto* refusal = std::get_if<Refusal>(&loaded);
      if (refusal != nullptr && refusal->reason == Refusal::Reason::filtered) {
        ++in_vain;
      } else {
        hand_over(*entry);
      }
    }
    return rank;
  };
  bool is_all_seen = false;
  if (now >= paid_until_) {
    const WaitQueue::Rank head = ask_after(WaitQueue::kBeforeAll);
    cursor_ = head == WaitQueue::kBeforeAll ? head : ask_after(std::max(head, cursor_));
    is_all_seen = cursor_ == WaitQueue::kBeforeAll;
    paid_until_ = now + in_vain * kPriceOfAsking;
  }
  if (queue_.empty()) return kNever;
  return std::min(is_all_seen ? now + kLatestLook : paid_until_, queue_.oldest()->since + longest);
}

}  // namespace kvroute
