#pragma once

#include "engine/protocol/api_error.hpp"

namespace kvroute {

// A client's body boiled down to strings and a few numbers, by CacheRoute's rules: all that its envelope has room
// for, and all that retrieval needs.
struct PlainRequest {
  std::string question;      // `user_prompt`, or the last user message, or `prompt`.
  std::string conversation;  // The same if that is all there is; else every message as "role: content".
  bool has_history = false;  // Whether the two differ.
  bool is_chat = false;
  bool is_token_ids = false;                      // Then `question` is only the first of them.
  std::optional<std::int64_t> max_tokens = 1000;  // Nothing if it is no number.
  double temperature = 1;
  double top_p = 1;
  std::string request_type = "\"request\"";  // As JSON.
  std::vector<std::string> dropped;          // What found no room here.
};

// `body` must have passed scan_body.
PlainRequest read_plain_request(const std::string& body);

}  // namespace kvroute
