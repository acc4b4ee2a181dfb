#pragma once

#include <optional>
#include <vector>

#include "values.hpp"

namespace script {

// One of Lua's patterns, on one text. Both must outlive it. It raises an error if the pattern is malformed, or the
// call's steps run out.
class Matcher {
 public:
  struct Span {
    std::size_t begin = 0, end = 0;
    bool is_position = false;  // The capture "()".
  };

  // In gmatch, a leading ^ stands for itself.
  enum class Caret { anchors, literal };

  Matcher(lua_State* lua, std::string_view text, std::string_view pattern, Caret caret);

  // The first match from `from` on, but for one that ends at `last_end`.
  std::optional<Span> search(std::size_t from, std::size_t last_end = std::string_view::npos);
  bool is_anchored() const { return is_anchored_; }
  // Of the last match.
  const std::vector<Span>& captures() const { return captures_; }

 private:
  struct Item {
    enum class Type { character, open, close, same_as, balanced, frontier, end };
    Type type;
    std::string_view set;  // As written: "a", ".", "%d" or "[a-z]". For "%b()", the two brackets.
    char repeat = 0;
    std::size_t capture = 0;
  };

  void parse(std::string_view pattern);
  std::string_view take_set(std::string_view& rest) const;
  Item take_escape(std::string_view& rest, const std::vector<std::size_t>& open) const;
  void work(std::size_t steps);
  bool has(const Item& item, unsigned char byte);
  bool fits(const Item& item, std::size_t at) { return at < text_.size() && has(item, text_[at]); }
  // These return where the match ends.
  std::optional<std::size_t> match(std::size_t position, std::size_t at);
  std::optional<std::size_t> match_repeat(std::size_t position, std::size_t at);
  std::optional<std::size_t> match_once(const Item& item, std::size_t at);

  lua_State* lua_;
  std::string_view text_;
  bool is_anchored_;
  std::vector<Item> items_;
  std::vector<Span> captures_;
  std::size_t unpaid_steps_ = 0;
};

}  // namespace script
