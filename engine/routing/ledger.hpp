#pragma once

#include <set>
#include <unordered_map>

#include "engine/plugin_host/strategy.hpp"
#include "engine/routing/peer_event.hpp"
#include "engine/routing/prompt_view.hpp"
#include "engine/routing/stats.hpp"
#include "engine/routing/transit.hpp"
#include "registry/estimates/learner.hpp"

namespace kvroute {

// The legs in flight: what each has booked on its worker, and what is learned when it ends. A worker's counts are
// always the sums over its bookings here, so a worker with none reads zero.
class Ledger {
 public:
  struct Booking {
    WorkerHandle worker;
    std::shared_ptr<const WorkerSpec> spec;
    // Who is told of its progress. Placements fills these in.
    std::array<Follower, 2> followers;               // The strategy, and the shadow.
    std::shared_ptr<PoolStats> stats, tenant_stats;  // The second may be null.
    Time arrived_at;

    std::uint32_t max_tokens = 0;
    Time placed_at;
    bool started = false;
    bool streamed = false;
    bool is_peers = false;  // Another router placed it, and learns from it.
    bool has_prefill = true;
    LegKind kind = LegKind::whole;
    std::optional<Transit> transit;  // Of a leg that gets KV from another worker, unless that has failed.
    std::uint32_t held_tokens = 0;
    double prefill_s = 0;  // As predicted.
    PrefixIndex::Claim claim;
    std::optional<double> decoding_since;  // On its worker's meter.
    ReplyLengths::Sender sender;
    std::optional<std::uint64_t> last_block;  // By which its next turn would be known.
    Time guessed_start = kNever;              // When its prefill should be over, if it is not streamed.

    ModelEstimates* estimates = nullptr;
    Passage to_first_token, to_end;

    Prediction predicted;
    Timing timing;

    bool is_fed() const { return kind == LegKind::pulled || kind == LegKind::decode; }
  };

  struct Settings {
    std::uint64_t router;  // Its id.
    bool learns_positions;
  };
  explicit Ledger(Registry& registry, Settings settings = {0, true}) : registry_(registry), settings_(settings) {}

  // Gives the leg its booking id.
  Booking& book(const Request& request, Leg& leg, double bytes_per_token, Time arrived, Time now);
  // The event that publishes the last book() to other routers.
  PeerEvent last_placed(BookingId id, const Request& request) const;
  // The same, without their prompts, for all that this router has in flight.
  std::vector<PeerEvent> own_bookings() const;
  BookingId book_for_peer(Worker& worker, const PeerEvent& placed, std::uint64_t router, Time now);
  // Null if it had begun already.
  Booking* first_token(BookingId id, Time now);
  // The worker got another prompt than was booked, so nothing is to be learned from it.
  void prompt_changed(BookingId id) { bookings_.at(id).predicted.saw_prompt = false; }
  Booking& at(BookingId id) { return bookings_.at(id); }
  // Fills in what the worker's `usage` leaves unsaid.
  Booking finish(BookingId id, Outcome outcome, Usage& usage, Time now);
  // A reply that is not streamed shows no first token, so its prefill ends when it is due to.
  void release_guessed_prefills(Time now);

  BookingId next_id() const { return last_id_ + 1; }
  std::size_t size() const { return bookings_.size(); }

 private:
  void enter(BookingId id, Booking& booking, Worker& worker, const BlockChain& chain, std::string_view adapter,
             std::uint64_t attempt_id, Time now);
  void end_prefill(BookingId id, Booking& booking, Time now);

  Registry& registry_;
  Settings settings_;
  Learner learner_{registry_};
  BookingId last_id_ = 0;
  std::unordered_map<BookingId, Booking> bookings_;
  std::set<std::pair<Time, BookingId>> guessed_starts_;
  PromptView prompt_;  // Scratch.
};

}  // namespace kvroute
