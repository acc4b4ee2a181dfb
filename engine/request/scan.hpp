#pragma once

#include <variant>

#include "engine/request/api_error.hpp"

namespace kvroute {

enum class Endpoint {
  chat,
  completions,
  responses,
  messages,
  tokenizer,  // Leaves nothing in a cache.
  other,      // Its prompt is under one of the usual keys, if it has one.
};

// What one pass over a client's body finds.
struct Scan {
  Request request;
  std::string previous_response;  // previous_response_id
  bool has_stream_options = false;
  bool wants_retrieval = false;  // RAG

  // Top-level members, by their position in the body.
  std::vector<std::uint32_t> router_members;   // Ours; no OpenAI-compatible worker may see them.
  std::optional<std::uint32_t> prompt_member;  // The endpoint's own: `messages` or `prompt`.
  bool prompt_is_text = false;                 // So knowledge can go in front of it.
};

std::variant<Scan, ApiError> scan_body(const std::string& body, Endpoint endpoint,
                                       std::uint32_t block_bytes = Prompt().block_size);
// Lets strategies read `headers`, credentials apart. They must outlive the request.
void show_headers(Request& request, const http::Headers& headers, std::string_view session_header);

}  // namespace kvroute
