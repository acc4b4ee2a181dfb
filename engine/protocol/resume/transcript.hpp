// What is known of a stream that may have to go on at another worker.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// What a request that can be continued has asked for.
struct Continuable {
  Api api = Api::chat;
  bool allows_ids = true;        // Token ids say all that is in the prompt.
  bool holds_text_back = false;  // The engine may, as it looks for a stop string or a tool call.
  bool asks_for_ids = false;
  bool asks_for_usage = false;
  bool has_text_prompt = true;
  bool states_limit = false;  // Even as null, which means that there is none.
  std::optional<std::uint32_t> max_tokens;
  std::vector<std::string> stops;
  std::uint32_t guessed_prompt_tokens = 0;  // For a stream that breaks just ahead of its usage.
};

enum class Channel : std::uint8_t { reasoning, text };

// What the client has had of a stream, from all of the workers that have written it: reasoning, and then text. A tool
// call is never in it, since that goes out only with the reply's end.
struct Transcript {
  std::string id, model;
  std::uint32_t created = 0;
  std::string reasoning, text;
  std::uint32_t tokens = 0;            // That both are made of. Without ids, it is the fewest that they can be.
  std::uint32_t reasoning_tokens = 0;  // The first of those.
  std::uint32_t blank_tokens = 0;      // The last of those, which gave only white space,
  std::size_t blank_bytes = 0;         // and how much of it.
  std::optional<std::uint32_t> prompt_tokens;

  // In Chat and Completions.
  std::vector<std::uint32_t> prompt_ids, reply_ids;
  bool ends_on_its_ids = false;  // Those of the reply are all there, and the last one ends a character.
  bool has_role = false;
  bool has_finish_reason = false;
  bool has_usage = false;

  // In Messages and Responses, where the client's last block is always still open.
  std::uint32_t block = 0;  // Its index.
  std::string reasoning_id, text_id;
  std::uint32_t next_sequence = 0;

  bool empty() const { return reasoning.empty() && text.empty(); }
  Channel last_channel() const { return text.empty() ? Channel::reasoning : Channel::text; }
  std::string& words(Channel channel) { return channel == Channel::text ? text : reasoning; }
  const std::string& words(Channel channel) const { return channel == Channel::text ? text : reasoning; }
  // White space is cut into tokens by what follows it, so a worker that gets the words is left to write that again.
  std::string_view firm_words(Channel channel) const {
    const std::string_view all = words(channel);
    return all.substr(0, all.size() - (channel == last_channel() ? std::min(blank_bytes, all.size()) : 0));
  }
  // Chat templates trim the end of a message, and tokenizers give a space to the word that follows it.
  std::string_view stem() const { return std::string_view(text).substr(0, text.find_last_not_of(" \t\r\n") + 1); }
};

// How a worker is asked for the rest of a reply.
struct Seam {
  enum class Way {
    replay,   // It gets the request as it was, and counts only if it writes the same again, as it may without sampling.
    by_text,  // It gets the text's stem, as a last message to continue.
    by_ids,   // It gets the tokens of the prompt and of the reply so far.
  };
  Way way = Way::replay;
  std::uint32_t given = 0;          // The tokens of the reply that are in its prompt.
  std::uint32_t prompt_tokens = 0;  // All of those, by ids.
  bool is_firm = false;             // The ids are those of the firm words.
};

}  // namespace kvroute
