#pragma once

#include <string_view>

#include "engine/protocol/reply_facts.hpp"

namespace kvroute {

// Finds the usage of a JSON reply that is not streamed, wherever it stands and wherever the reply was cut into pieces.
// It keeps only the few top-level members that dialects read, so a reply of any size can pass through.
class WholeReplyDecoder {
 public:
  explicit WholeReplyDecoder(Api api) : api_(api) {}

  void take(std::string_view piece);
  // From the members that have come whole.
  ReplyFacts facts() const;

 private:
  void end_member();
  void end_object();
  void spot_cut(char c);
  ReplyFacts facts_of_kept() const;

  Api api_;
  std::size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool has_key_ = false;
  bool wanted_ = true;  // Until its key says otherwise.
  std::string member_;  // The current top-level one, while it is wanted.
  std::string kept_;
  bool is_list_ = false;               // Of replies, as SGLang and llama.cpp give for several prompts.
  ReplyFacts listed_{.is_sum = true};  // The sum of those that have ended.
  // Choices are too large to keep, so their finish reasons are spotted as they pass.
  bool is_in_choices_ = false;
  std::string recent_;
  Cut cut_ = Cut::none;
};

}  // namespace kvroute
