// The bodies with which vLLM is asked for the token ids of a reply so far and of its prompt, and their answers. They
// serve only to find those ids: the request itself stays in its client's API.
#pragma once

#include "engine/protocol/resume/transcript.hpp"

namespace kvroute {

using TokenIds = std::vector<std::uint32_t>;

class Tokenizing {
 public:
  // `body` is the request as a worker gets it. Throws JsonError.
  explicit Tokenizing(std::string_view body);

  // For /tokenize.
  std::string of_text(std::string_view text) const;
  // A chat of one short message, with the start of an answer or with all of this one.
  std::string of_question() const;
  std::string of_answer(std::string_view reasoning, std::string_view text) const;
  // The chats that vLLM may make of a Messages request. Which one it does depends on the template.
  std::vector<std::string> of_messages() const;
  // For /detokenize.
  std::string of_ids(const TokenIds& ids) const;
  // For /v1/responses: one token of reply, with the ids of the prompt. With `prompt`, those are to take its place.
  std::string of_responses(const TokenIds& prompt = {}) const;

 private:
  std::string with_model(std::string_view members) const;

  std::string_view body_;
  std::string model_, template_options_;  // As JSON.
};

// Each is empty if the answer is not what was asked for.
TokenIds ids_in(std::string_view answer);
std::string text_in(std::string_view answer);

}  // namespace kvroute
