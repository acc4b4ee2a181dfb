// How a request for a stream of text is asked again, so that another worker goes on where the first has stopped.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// What a request that can be continued has asked for.
struct Continuable {
  Api api = Api::chat;
  bool allows_ids = false;  // The engine holds no text back, and token ids say all that is in the prompt.
  bool asks_for_ids = false;
  bool asks_for_usage = false;
  bool has_text_prompt = true;
  bool states_limit = false;  // Even as null, which means that there is none.
  std::optional<std::uint32_t> max_tokens;
  std::vector<std::string> stops;
  std::uint32_t guessed_prompt_tokens = 0;  // For a stream that breaks just ahead of its usage.
};

// What the client has had of a stream, from all of the workers that have written it.
struct Transcript {
  std::string id, model;
  std::uint32_t created = 0;
  std::string text;
  std::uint32_t tokens = 0;        // That `text` is made of.
  std::uint32_t blank_tokens = 0;  // The last of those, which gave only white space.
  std::optional<std::uint32_t> prompt_tokens;
  std::vector<std::uint32_t> ids;  // Of the prompt and of `text`. Empty unless they are known to end where it does.
  bool has_finish_reason = false;
  bool has_usage = false;

  // Chat templates trim the end of a message, and tokenizers give a space to the word that follows it.
  std::string_view stem() const { return std::string_view(text).substr(0, text.find_last_not_of(" \t\r\n") + 1); }
};

// `body` is the request as a worker would first get it, and `by_ids` says whether this worker takes token ids. Throws
// JsonError.
std::string continue_body(std::string_view body, const Continuable& request, const Transcript& so_far, bool by_ids);

// Whether the stream lacks no token, though it has broken.
bool is_complete(const Continuable& request, const Transcript& so_far);
// The events that such a stream lacks.
std::string closing_events(const Continuable& request, const Transcript& so_far);

}  // namespace kvroute
