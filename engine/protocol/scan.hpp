#pragma once

#include <variant>

#include "engine/protocol/api_error.hpp"
#include "engine/protocol/response_histories.hpp"
#include "engine/protocol/resume/transcript.hpp"
#include "engine/protocol/routes.hpp"

namespace kvroute {

// What one pass over a client's body finds.
struct Scan {
  Request request;
  bool is_json = false;
  std::string asked_model;  // As the client has named it.
  std::string response_id;  // Of the stored response that it is about.
  std::string salts;        // The members by which the client keeps its cache apart, as JSON; empty without any.
  std::optional<std::string> stream_options;  // As JSON.
  bool asks_for_usage = false;                // In those.
  bool asks_for_running_usage = false;        // Likewise.
  bool hides_tokens = false;                  // Its stream may leave some out, or hold them back.
  bool is_background = false;                 // Its reply is written after its response has come.
  std::uint32_t limits = 0;                   // Its members that some engine takes for a limit of the reply.
  bool has_own_limit = false;                 // One of those is its API's.
  bool has_respelled_stream = false;          // `stream` is no boolean, which engines read in their own ways.
  std::uint32_t choices = 1, prompts = 1;     // Each prompt of a batch gets that many replies.
  bool has_priority = false;                  // For the engine's own queue.
  bool has_respelled_model = false;           // A member such as "Model", which some engines take for `model`.
  bool names_session = false;                 // In a member that an engine reads.
  bool has_session_history = false;           // That SGLang keeps, as it does a stored response.
  std::vector<std::string> rids;              // By which SGLang's clients abort it.
  bool wants_retrieval = false;               // RAG
  std::optional<Ancestry> ancestry;           // If its reply is a response that the worker will store.
  std::optional<Continuable> continuable;     // If streams are resumed, and this one could be.

  // Top-level members, by their position in the body.
  std::vector<std::uint32_t> router_members;    // Ours; no OpenAI-compatible worker may see them.
  std::vector<std::uint32_t> transfer_members;  // They could make a worker that has a connector dial any address.
  std::optional<std::uint32_t> prompt_member;   // The route's own: `messages` or `prompt`.
  bool prompt_is_text = false;                  // So knowledge can go in front of it.

  // The limit that every engine heeds; 0 if there is none, or if the body has several.
  std::uint32_t sure_limit() const { return limits == 1 && has_own_limit ? request.max_tokens : 0; }
  double replies() const { return static_cast<double>(choices) * prompts; }
};

// What a scan needs to know beside the body.
struct ScanContext {
  std::uint32_t block_bytes = Prompt().block_size;
  // Resolves the model and the adapter, before the prompt is hashed. Without it, each spelling has a cache of its own.
  std::function<std::uint64_t(ModelRequest)> cache_key;
  const ResponseHistories* histories = nullptr;
  std::string_view content_type;
  // Is asked for the memory that the parser needs for a large body, and may refuse it.
  std::function<std::optional<ApiError>(std::size_t bytes)> reserve;
  bool resumes_streams = false;
  // The workers' model for the name that the client has given. Without it, that is the name itself.
  std::function<std::string_view(std::string_view asked)> rename;
  std::uint64_t salt = 0;                     // Keeps the prompt's hashes apart from those with another.
  std::uint64_t owner = 0;                    // Does the same for the hashes of stored responses' ids.
  std::optional<std::string> model_in_query;  // It counts for a request that has no body.
};

// The body is JSON, unless the route is not one of generation: there it may also be a form, a file or nothing.
std::variant<Scan, ApiError> scan_body(const std::string& body, const Route& route, const ScanContext& context = {});

// Which API a body is of, going by its shape alone.
Api guess_api(const std::string& body);

// Lets strategies read `headers`, credentials apart. They must outlive the request. The first of `session_headers` that
// is there names the session, in place of any field of the body.
void show_headers(Request& request, const http::Headers& headers, std::span<const std::string> session_headers);

}  // namespace kvroute
