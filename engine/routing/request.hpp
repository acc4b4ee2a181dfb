// What goes into the routing core, and what comes out.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "fingerprint/compare.hpp"
#include "registry/estimates/usage.hpp"
#include "registry/registry.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxKnowledgeIds = 1024;
// Two million tokens at the default block size. The rest of a longer prompt counts, and is never a hit.
inline constexpr std::size_t kMaxPromptBlocks = 32768;

// A prompt's decoded content, hashed into chained blocks. Its sizes, and the lengths of its knowledge, are in bytes
// unless `in_tokens`.
struct Prompt {
  std::uint64_t seed = 0;  // Of the chain: the model, the adapter and the salt.
  std::vector<std::uint64_t> blocks;
  std::uint64_t size = 0;
  std::uint32_t block_size = 256;
  bool in_tokens = false;
  bool is_partly_unseen = false;  // The engine reads something whose size is a guess: an image, or a stored history.
  std::uint64_t opening = 0;      // A hash of the part that all turns of one conversation have, and no other has.
};

struct Request {
  std::string model;
  std::string adapter;  // Where a field beside `model` names one.
  Api api = Api::chat;
  Prompt prompt;
  std::string session;
  bool streamed = false;
  std::uint32_t max_tokens = 0;
  std::vector<KnowledgeId> knowledge;
  bool wants_kv = true;
  std::function<std::optional<std::string_view>(std::string_view name)> header;  // May be empty.
  std::vector<WorkerHandle> failed_workers;
  std::string tenant;
  std::int32_t priority = 0;                     // The lowest goes first.
  std::optional<std::uint64_t> stored_response;  // The hash of the id of a response that only one worker has.
  bool has_prefill = true;                       // False if it only counts tokens, or asks about something stored.
  bool any_model = false;                        // See WorkerQuery, for the next too.
  bool may_guess_adapter = true;
  std::uint32_t too_long_for = 0;  // The max_model_len of a worker that has refused it for its length.
  bool needs_server = false;       // Its route is not one that a CacheRoute Proxy has.
  Duration delay{};                // Spent on it before this call to the router.

  ModelRequest model_request() const { return {model, adapter}; }
  WorkerQuery worker_query() const {
    return {model_request(), any_model, may_guess_adapter, failed_workers, stored_response};
  }
};

// The KDN chosen for a request, and what it has of the request's knowledge.
struct KnowledgePlan {
  KdnHandle handle;
  std::shared_ptr<const KdnSpec> kdn;  // Null if there is none.
  bool reachable = false;
  bool answering = false;            // Its last refresh worked, so it is worth asking for ids not yet indexed.
  std::vector<KnowledgeItem> items;  // One per id of the request; not `present` where the index lacks it.

  // The gate's word on the worker that was chosen with it.
  Compatibility verdict = Compatibility::unknown;
  std::vector<bool> reusable;  // One per id: its stored KV may be loaded.
  bool denied = false;         // Some stored KV may not.
  // For a Proxy, which fetches by id: whatever KV the KDN has for these ids may be loaded, even KV that it has made
  // since its index was read.
  bool safe_by_id = true;
  std::uint64_t kdn_identity = 0, worker_identity = 0;  // What the gate went by.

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
  // KV that may be reused comes first, then other stored KV, then plain text.
  int layout_group(std::size_t i, bool kv_ready) const { return reusable[i] ? 0 : (kv_ready ? 1 : 2); }
  bool reuses() const { return std::ranges::find(reusable, true) != reusable.end(); }
};

using BookingId = std::uint64_t;

struct Placement {
  BookingId booking = 0;
  WorkerHandle handle;
  std::shared_ptr<const WorkerSpec> worker;
  KnowledgePlan knowledge;
  bool kv_declined = false;  // By the client or the strategy.
  bool load_kv = false;      // It is not declined, the gate allows some, and the worker can be asked.
  std::string pool;
  bool guessed_adapter = false;               // The worker does not list the model, and may answer 404.
  std::uint32_t max_length = kNoLengthLimit;  // The worker's.
};

struct Refusal {
  enum class Reason { no_worker, unknown_model, model_required, rejected, queue_full, tenant_full };
  Reason reason = Reason::no_worker;
  std::vector<std::string> models;  // On offer, where the model may be at fault.
};

// The request waits in the router's queue.
struct Held {
  std::uint64_t ticket = 0;
};

using Routed = std::variant<Placement, Refusal, Held>;
// Gets a held request's Placement or Refusal, from inside a call to the router. It must not call the router.
using OnRouted = std::function<void(Routed)>;

// The values are the ABI's KVR_OUTCOME_ ones.
enum class Outcome : std::uint32_t { ok = 1, refused = 2, failed = 3, cancelled = 4 };

}  // namespace kvroute
