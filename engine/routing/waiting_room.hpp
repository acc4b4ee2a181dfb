#pragma once

#include <unordered_map>

#include "engine/routing/wait_queue.hpp"

namespace kvroute {

// A pool's requests that wait for room in a cache, in a line for each model. It also remembers when those that left
// without room had first come, so that their retries do not start from the back.
class WaitingRoom {
 public:
  using Lines = std::map<std::string, WaitQueue, std::less<>>;

  Lines& lines() { return lines_; }
  // Null if nobody waits for this model.
  const WaitQueue::Entry* first(std::string_view model) const;
  std::size_t size() const { return tokens_of_.size(); }
  // The sizes of their prompts, in tokens.
  std::uint64_t tokens() const { return tokens_; }
  bool has(std::uint64_t ticket) const { return tokens_of_.contains(ticket); }

  void add(std::string_view model, WaitQueue::Entry entry, std::uint32_t tokens);
  // Nothing if the ticket is not here.
  std::optional<WaitQueue::Entry> take(std::uint64_t ticket);
  void move_to(WaitingRoom& other);

  // A place is kept until `until`.
  void keep_place(const WaitQueue::Entry& entry, Time until, Time now);
  // When the request was first sent, if a place is kept for it.
  std::optional<Time> kept_place(const Request& request, Time now) const;

 private:
  struct Kept {
    Time first_try, until;
  };

  Lines lines_;
  std::unordered_map<std::uint64_t, std::uint32_t> tokens_of_;  // By ticket.
  std::uint64_t tokens_ = 0;
  std::unordered_map<std::uint64_t, Kept> kept_;  // By a hash of the request.
  std::size_t swept_at_ = 0;                      // Their number after the last sweep.
};

}  // namespace kvroute
