#pragma once

#include "engine/routing/changes.hpp"
#include "engine/routing/ledger.hpp"

namespace kvroute {

// Keeps the ledger in step with other routers over the same fleet: it collects this router's events for them, and
// books what they have placed.
class PeerBookings {
 public:
  PeerBookings(Registry& registry, Ledger& ledger, Changes& changes)
      : registry_(registry), ledger_(ledger), changes_(changes) {}

  // While it is publishing, events are kept until they are taken.
  void set_publishing(bool is_publishing) {
    is_publishing_ = is_publishing;
    if (!is_publishing) events_.clear();
  }
  bool is_publishing() const { return is_publishing_; }
  void publish(PeerEvent event) {
    if (is_publishing_) events_.push_back(std::move(event));
  }
  bool has_events() const { return !events_.empty(); }
  std::vector<PeerEvent> take_events() { return std::exchange(events_, {}); }
  // What a peer that has just connected must apply ahead of the next events.
  std::vector<PeerEvent> own_bookings() const { return ledger_.own_bookings(); }
  std::vector<PeerEvent> stored_objects(Time now) const;

  // `router` is the peer's RouterSettings::id.
  void apply(PeerId peer, const PeerEvent& event, Time now, std::uint64_t router = 0);
  void add_prefixes(std::string_view worker, std::span<const Stretch> newest_first);
  // Gives back the peer's bookings. Its prefixes stay.
  void forget(PeerId peer, Time now);
  std::size_t size() const { return bookings_.size(); }

 private:
  void finish(BookingId id, Outcome outcome, Ending ending, Time now);

  Registry& registry_;
  Ledger& ledger_;
  Changes& changes_;
  std::map<std::pair<PeerId, BookingId>, BookingId> bookings_;  // From their ids to ours.
  bool is_publishing_ = false;
  std::vector<PeerEvent> events_;
};

}  // namespace kvroute
