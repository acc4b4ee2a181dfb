// What goes into the routing core.
#pragma once

#include <functional>
#include <optional>

#include "base/hash.hpp"
#include "engine/request/wait.hpp"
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
  // The end of the preamble if it has one, and then the ends of its last messages.
  std::vector<Boundary> boundaries;
  bool has_preamble = false;
  bool has_reply = false;  // One of its messages is the assistant's.
};

// The model that has written the first part of a reply.
struct Author {
  KvIdentity identity;
  std::string root;  // Where its weights are; empty if its engine does not say.
  std::shared_ptr<const EngineTraits> traits;
};

class Permit;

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
  std::vector<WorkerHandle> failed_sources;  // Of transfers. They may still serve it themselves.
  std::string tenant;
  const Labels* required_labels = nullptr;  // Of every worker that has a part in it; null if none are.
  const Endpoints* subset = nullptr;        // The servers that its gateway allows; null for any.
  bool may_be_split = true;
  double weight = 0;  // Its tenant's, where tenants share a full fleet; else 0.
  // Where its tenant's permit is kept between attempts, for the router alone to touch. If null, a booking keeps it.
  Permit* permit = nullptr;
  Waits* waits = nullptr;  // If not null, the router adds to it as the request leaves the queue.
  const ModelWait* model_wait = nullptr;
  std::int32_t priority = 0;  // The lowest goes first.
  std::optional<std::uint64_t>
      stored_response;      // The hash of the id of a response or an object that only one worker has.
  bool has_prefill = true;  // False if it only counts tokens, or asks about something stored.
  bool any_model = false;   // See WorkerQuery, for the next too.
  bool may_guess_adapter = true;
  bool keeps_candidates = false;
  bool needs_listed_model = false;  // A worker whose models are unknown might answer with one that it may not use.
  std::uint32_t too_long_for = 0;   // The max_model_len of a worker that has refused it for its length.
  bool has_met_lack = false;        // A worker has said that it has no route for this API.
  bool needs_server = false;        // Its route is not one that a CacheRoute Proxy has.
  bool generates = true;            // Its route is one of the five APIs.
  // It is one prompt with one reply, and asks for nothing that only the worker which computes the prompt can tell.
  bool is_simple = true;
  Duration delay{};                         // Spent on it before this call to the router.
  std::shared_ptr<const Author> continues;  // Set if it resumes a broken stream.

  bool is_retry() const { return !failed_workers.empty() || !failed_sources.empty(); }
  // The same for all turns of one conversation with one model.
  std::uint64_t conversation() const { return session.empty() ? prompt.opening : hash64(session); }
  ModelRequest model_request() const { return {model, adapter}; }
  WorkerQuery worker_query() const {
    return {model_request(),
            any_model,
            may_guess_adapter,
            failed_workers,
            stored_response,
            required_labels,
            generates ? api : Api::other,
            has_met_lack,
            false,
            subset};
  }
};

}  // namespace kvroute
