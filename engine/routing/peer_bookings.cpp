#include "engine/routing/peer_bookings.hpp"

namespace kvroute {

constexpr std::size_t kMaxPeerBookings = 1 << 20;

void PeerBookings::apply(PeerId peer, const PeerEvent& event, Time now, std::uint64_t router) {
  using enum PeerEvent::Kind;
  if (event.kind == stored_object) return registry_.objects().note(event.id, event.worker);
  const auto known = bookings_.find({peer, event.id});
  if (event.kind == stored_response || event.kind == placed) {
    Worker* worker = registry_.workers().find(event.worker);
    if (worker == nullptr) return;
    if (event.kind == stored_response) return registry_.responses().note(event.id, worker->handle);
    if (known == bookings_.end() && bookings_.size() < kMaxPeerBookings)
      bookings_[{peer, event.id}] = ledger_.book_for_peer(*worker, event, router, now);
    return;
  }
  if (known == bookings_.end()) return;
  const Time at = std::min(event.at, now);
  if (event.kind == first_token) {
    if (const Ledger::Booking* booking = ledger_.first_token(known->second, at))
      changes_.got_room(booking->worker.slot);
    return;
  }
  finish(known->second, event.kind == prefilled_and_ended ? Outcome::ok : Outcome::failed, event.ending, at);
  bookings_.erase(known);
}

std::vector<PeerEvent> PeerBookings::stored_objects(Time now) const {
  std::vector<PeerEvent> events;
  registry_.objects().for_each([&](std::uint64_t object, const std::string& worker) {
    events.push_back({PeerEvent::Kind::stored_object, object, now, worker});
  });
  return events;
}

void PeerBookings::finish(BookingId id, Outcome outcome, Ending ending, Time now) {
  Usage usage{.ending = ending};
  changes_.mark_dirty(ledger_.finish(id, outcome, usage, now).worker.slot);
}

void PeerBookings::forget(PeerId peer, Time now) {
  auto next = bookings_.lower_bound({peer, 0});
  for (; next != bookings_.end() && next->first.first == peer; next = bookings_.erase(next))
    finish(next->second, Outcome::ok, Ending::other, now);
}

void PeerBookings::add_prefixes(std::string_view worker, std::span<const Stretch> newest_first) {
  const Worker* found = registry_.workers().find(worker);
  if (found == nullptr) return;
  for (const Stretch& stretch : newest_first) registry_.prefixes().add_oldest(stretch, *found);
}

}  // namespace kvroute
