#pragma once

#include <set>
#include <unordered_map>

#include "engine/plugin_host/strategy.hpp"
#include "engine/routing/figures.hpp"
#include "engine/routing/peer_event.hpp"
#include "engine/routing/prompt_view.hpp"
#include "engine/routing/tenants.hpp"
#include "registry/registry.hpp"

namespace kvroute {

// The requests in flight: what each has booked on its worker, and what is learned when it ends.
class Ledger {
 public:
  struct Booking {
    WorkerHandle worker;
    std::shared_ptr<const WorkerSpec> spec;
    // Who is told of its progress. The router fills these in.
    std::shared_ptr<Strategy> strategy;
    std::uint64_t word = 0;
    std::shared_ptr<PoolFigures> figures;
    Tenants::Seat seat;
    Time arrived_at;

    Time placed_at;
    bool started = false;
    bool streamed = false;
    bool is_peers = false;  // Another router placed it, and learns from it.
    std::uint32_t held_tokens = 0;
    PrefixIndex::Claim claim;
    Time guessed_start = kNever;  // When its prefill should be over, if it is not streamed.

    // What was predicted, to hold against what happens.
    std::string model;
    std::uint64_t bytes = 0;  // 0 unless the prompt was all text.
    std::uint32_t tokens = 0;
    std::uint32_t cached_tokens = 0;
    std::uint64_t context_tokens = 0;  // Of the requests that were there before it.
    bool loaded_kv = false;
    bool hit_was_confirmed = false;
    bool rest_was_evicted = false;
    double cache_factor = 1;
    double used_cache_factor = 1;  // The one at which the cache would have been just full.
    std::optional<Duration> prefill_took;
  };

  explicit Ledger(Registry& registry) : registry_(registry) {}

  Booking& book(const Request& request, const Placement& placement, double bytes_per_token, Time now);
  // As other routers would hear of the last book().
  PeerEvent last_placed(BookingId id, const Request& request) const;
  // The same, without their prompts, for all that this router has in flight.
  std::vector<PeerEvent> own_bookings() const;
  void book_for_peer(BookingId id, Worker& worker, const PeerEvent& placed, Time now);
  // Null if it had begun already.
  const Booking* first_token(BookingId id, Time now);
  Booking finish(BookingId id, Outcome outcome, const Usage& usage, Time now);
  // A reply that is not streamed shows no first token, so its prefill ends when it is due to.
  void release_guessed_prefills(Time now);

  std::size_t size() const { return bookings_.size(); }

 private:
  void enter(BookingId id, Booking& booking, Worker& worker, const BlockChain& chain, std::string_view adapter,
             Time now);
  void end_prefill(BookingId id, Booking& booking, Time now);
  void learn(const Booking& booking, Worker& worker, const Usage& usage);
  void learn_cache_size(const Booking& booking, Worker& worker, double cached_tokens);

  void retry_shunned_workers();

  Registry& registry_;
  std::size_t cost_samples_ = 0;  // Since shunned workers were last looked for.
  std::unordered_map<BookingId, Booking> bookings_;
  std::set<std::pair<Time, BookingId>> guessed_starts_;
  PromptView prompt_;  // Scratch.
};

}  // namespace kvroute
