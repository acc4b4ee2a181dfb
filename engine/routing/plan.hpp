// What comes out of the routing core.
#pragma once

#include <variant>

#include "engine/gate/kv_grant.hpp"
#include "engine/gate/transfer_grant.hpp"
#include "engine/request/refusal.hpp"
#include "engine/request/request.hpp"

namespace kvroute {

// The KDN chosen for a request, and what it has of the request's knowledge.
struct KnowledgePlan {
  KdnHandle handle;
  std::shared_ptr<const KdnSpec> kdn;  // Null if there is none.
  bool reachable = false;
  bool answering = false;            // Its last refresh worked, so it is worth asking for ids not yet indexed.
  std::vector<KnowledgeItem> items;  // One per id of the request; not `present` where the index lacks it.
  std::optional<KvGrant> grant;      // For the worker that was chosen with it.

  bool may_reuse(std::size_t i) const { return grant && grant->covers(i); }
  bool may_reuse_any() const { return grant && grant->covers_any(); }
  // KV that may be reused comes first, then other stored KV, then plain text.
  int layout_group(std::size_t i, bool kv_ready) const { return may_reuse(i) ? 0 : (kv_ready ? 1 : 2); }
  // The positions of the items that the KDN has, in the order in which their texts go in front of the prompt.
  std::vector<std::size_t> layout() const {
    std::vector<std::size_t> order;
    for (int group = 0; group < 3; ++group) {
      for (std::size_t i = 0; i < items.size(); ++i) {
        if (items[i].present && group == layout_group(i, items[i].kv_ready)) order.push_back(i);
      }
    }
    return order;
  }
};

using BookingId = std::uint64_t;

// Each kind that can begin a plan has a Flow in engine/pipeline that runs the plan.
// The values are in the feed between routers.
enum class LegKind : std::uint8_t {
  whole,    // An engine gets the client's own request.
  proxied,  // A CacheRoute Proxy gets the request in an envelope.
  pulled,   // Like a whole one, but the engine first gets a prefix from another worker.
  prefill,  // An engine computes the prompt for the decode leg that follows.
  decode,
};

// KV that a leg gets from another worker. The figures are predictions.
struct Incoming {
  TransferGrant grant;
  std::uint32_t tokens = 0;  // That the leg's worker gains.
  std::uint32_t moved_tokens = 0;
  double wait_s = 0, seconds = 0;  // For the link, and on it.
  double miss_s = 0;               // To the first token, if the source turned out to have nothing.
  double step_s = 0;               // For each later token.
};

// A worker that a request could have gone to, as it was then.
struct Candidate {
  static constexpr std::size_t kMost = 4;  // That a leg keeps.

  std::shared_ptr<const WorkerSpec> worker;
  double score = 0;
  double backlog_s = 0, prefill_s = 0;
  std::uint32_t cached_tokens = 0, inflight = 0;
};

// A strategy, and how it describes itself.
struct Chooser {
  std::string name, rule;
};

// One worker's part in serving a request.
struct Leg {
  LegKind kind = LegKind::whole;
  BookingId booking = 0;
  WorkerHandle handle;
  std::shared_ptr<const WorkerSpec> worker;
  Engine engine = Engine::unnamed;
  std::string_view version_route;  // Empty unless its engine has the routes by which a trainer replaces its weights.
  bool has_labelled_weights = false;
  bool stamps_from_body = false;  // See Worker.
  std::optional<double> aborts;   // That it had counted by then.
  KnowledgePlan knowledge;
  bool kv_declined = false;  // By the client or the strategy.
  bool load_kv = false;      // KV is not declined, the gate has granted some, and the worker can be asked.
  std::string pool;
  std::string model;         // The model or adapter, as the worker lists it; empty if it does not.
  std::uint32_t tokens = 0;  // Of the prompt, as predicted, as is the next.
  std::uint32_t cached_tokens = 0;
  double prefill_s = 0, step_s = 0;
  // Of a last leg, if the request keeps them. Its own worker is the first.
  std::vector<Candidate> candidates;
  std::shared_ptr<const Chooser> chooser;  // Null if the host has chosen in its place.
  bool has_strategys_scores = false;
  std::vector<std::string> skipped_stages;
  std::string denial;                         // Why the gate has denied it KV from another worker, if it has.
  bool was_failing = false;                   // The worker's last attempt had ended in an error.
  bool guessed_adapter = false;               // The worker does not list the model, and may answer 404.
  std::uint32_t max_length = kNoLengthLimit;  // The worker's.
  std::uint64_t attempt_id = 0;               // For the worker to copy onto its KV events; 0 if nobody listens.
  std::optional<Incoming> incoming;           // Of a pulled leg or a decode leg.
};

// The legs that serve one attempt at a request. They are booked together or not at all, and each must be finished.
struct Plan {
  std::vector<Leg> legs;

  // The leg whose reply the client gets.
  const Leg& last() const { return legs.back(); }
};

// The request waits in the router's queue.
struct Held {
  std::uint64_t ticket = 0;
};

using Routed = std::variant<Plan, Refusal, Held>;
// Gets a held request's Plan or Refusal, from inside a call to the router. It must not call the router.
using OnRouted = std::function<void(Routed)>;

// The values are the ABI's KVR_OUTCOME_ ones.
enum class Outcome : std::uint32_t { ok = 1, refused = 2, failed = 3, cancelled = 4 };
// Only a failure that is blamed on the worker counts towards its ejection.
enum class Blame {
  nobody,
  worker,
  unknown,  // The worker or the request.
};

}  // namespace kvroute
