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

  Api api_;
  std::size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool has_key_ = false;
  bool wanted_ = true;  // Until its key says otherwise.
  std::string member_;  // The current top-level one, while it is wanted.
  std::string kept_;
};

}  // namespace kvroute
