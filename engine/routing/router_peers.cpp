// The Router's handling of what other routers over the same fleet have placed.
#include "engine/routing/router.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxPeerBookings = 1 << 20;

}  // namespace

void Router::share(bool sharing) {
  sharing_ = sharing;
  if (!sharing) events_.clear();
}

void Router::apply(PeerId peer, const PeerEvent& event, Time now) {
  using enum PeerEvent::Kind;
  if (event.kind == stored_response) {
    if (const Worker* worker = registry_.workers().find(event.worker))
      registry_.responses().note(event.id, worker->handle);
    return;
  }
  const auto known = peer_bookings_.find({peer, event.id});
  if (event.kind == placed) {
    Worker* worker = registry_.workers().find(event.worker);
    if (worker == nullptr || known != peer_bookings_.end() || peer_bookings_.size() == kMaxPeerBookings) return;
    peer_bookings_[{peer, event.id}] = ++last_booking_;
    return ledger_.book_for_peer(last_booking_, *worker, event, now);
  }
  if (known == peer_bookings_.end()) return;
  const Time at = std::min(event.at, now);
  if (event.kind == first_token) {
    if (const Ledger::Booking* booking = ledger_.first_token(known->second, at)) got_room(booking->worker.slot);
    return;
  }
  Usage none;
  const Outcome outcome = event.kind == prefilled_and_ended ? Outcome::ok : Outcome::failed;
  mark_dirty(ledger_.finish(known->second, outcome, none, at).worker.slot);
  peer_bookings_.erase(known);
}

void Router::note_stored_response(std::uint64_t response, const Placement& placement, Time now) {
  registry_.responses().note(response, placement.handle);
  if (sharing_) events_.push_back({PeerEvent::Kind::stored_response, response, now, placement.worker->id});
}

void Router::forget_peer(PeerId peer, Time now) {
  Usage none;
  for (auto next = peer_bookings_.lower_bound({peer, 0}); next != peer_bookings_.end() && next->first.first == peer;
       next = peer_bookings_.erase(next))
    mark_dirty(ledger_.finish(next->second, Outcome::ok, none, now).worker.slot);
}

void Router::add_prefixes(std::string_view worker, std::span<const Stretch> newest_first) {
  const Worker* found = registry_.workers().find(worker);
  if (found == nullptr) return;
  for (const Stretch& stretch : newest_first) registry_.prefixes().add_oldest(stretch, *found);
}

}  // namespace kvroute
