#include "matcher.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "budget.hpp"

namespace script {
namespace {

constexpr std::size_t kMaxCaptures = 32;
constexpr std::size_t kMaxRepeats = 200;  // Each is a level of recursion.

// Whether "%letter" stands for `byte`.
bool is_in_class(unsigned char letter, unsigned char byte) {
  const auto unless_capital = [letter](int is_in) { return (is_in != 0) != (std::isupper(letter) != 0); };
  switch (std::tolower(letter)) {
    case 'a':
      return unless_capital(std::isalpha(byte));
    case 'c':
      return unless_capital(std::iscntrl(byte));
    case 'd':
      return unless_capital(std::isdigit(byte));
    case 'g':
      return unless_capital(std::isgraph(byte));
    case 'l':
      return unless_capital(std::islower(byte));
    case 'p':
      return unless_capital(std::ispunct(byte));
    case 's':
      return unless_capital(std::isspace(byte));
    case 'u':
      return unless_capital(std::isupper(byte));
    case 'w':
      return unless_capital(std::isalnum(byte));
    case 'x':
      return unless_capital(std::isxdigit(byte));
    case 'z':
      return unless_capital(byte == 0 ? 1 : 0);
    default:
      return letter == byte;
  }
}

// `set` has its brackets.
bool is_in_brackets(std::string_view set, unsigned char byte) {
  const bool is_negated = set[1] == '^';
  const auto at = [set](std::size_t i) { return static_cast<unsigned char>(set[i]); };
  for (std::size_t i = is_negated ? 2 : 1; i + 1 < set.size();) {
    const bool is_class = set[i] == '%', is_range = !is_class && set[i + 1] == '-' && i + 3 < set.size();
    if (is_class ? is_in_class(at(i + 1), byte) : at(i) <= byte && byte <= at(is_range ? i + 2 : i)) return !is_negated;
    i += is_class ? 2 : (is_range ? 3 : 1);
  }
  return is_negated;
}

std::string_view take(std::string_view& rest, std::size_t size) {
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

}  // namespace

Matcher::Matcher(lua_State* lua, std::string_view text, std::string_view pattern, Caret caret)
    : lua_(lua), text_(text), is_anchored_(caret == Caret::anchors && pattern.starts_with('^')) {
  Budget::of(lua).spend(static_cast<double>(8 + pattern.size()));
  parse(pattern.substr(is_anchored_ ? 1 : 0));
}

void Matcher::parse(std::string_view pattern) {
  using Type = Item::Type;
  std::vector<std::size_t> open;
  std::size_t repeats = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    if (rest.front() == '(') {
      take(rest, 1);
      open.push_back(captures_.size());
      captures_.push_back({.is_position = rest.starts_with(')')});
      items_.push_back({.type = Type::open, .capture = open.back()});
    } else if (rest.front() == ')') {
      take(rest, 1);
      if (open.empty()) raise(lua_, "malformed pattern (a ')' closes nothing)");
      items_.push_back({.type = Type::close, .capture = open.back()});
      open.pop_back();
    } else if (rest == "$") {
      items_.push_back({Type::end, take(rest, 1)});
    } else if (rest.front() == '%' && rest.substr(1, 1).find_first_of("bf0123456789") == 0) {
      items_.push_back(take_escape(rest, open));
    } else {
      items_.push_back({Type::character, take_set(rest)});
      if (rest.substr(0, 1).find_first_of("*+-?") != 0) continue;
      items_.back().repeat = take(rest, 1).front();
      ++repeats;
    }
  }
  if (!open.empty()) raise(lua_, "malformed pattern (a '(' is not closed)");
  if (captures_.size() > kMaxCaptures || repeats > kMaxRepeats)
    raise(lua_, "a pattern may have 32 captures and 200 repeats");
}

std::string_view Matcher::take_set(std::string_view& rest) const {
  std::size_t last = rest.front() == '%' ? 1 : 0;
  if (rest.front() == '[') {
    // The first member may be a ']'.
    const std::size_t first = rest.starts_with("[^") ? 2 : 1;
    for (last = first; last < rest.size() && (last == first || rest[last] != ']');) last += rest[last] == '%' ? 2 : 1;
  }
  if (last >= rest.size()) raise(lua_, "malformed pattern (it ends after a '%%' or inside a '[')");
  return take(rest, last + 1);
}

Matcher::Item Matcher::take_escape(std::string_view& rest, const std::vector<std::size_t>& open) const {
  const char letter = take(rest, 2).back();
  if (letter == 'b') {
    if (rest.size() < 2) raise(lua_, "malformed pattern (two characters must follow '%%b')");
    return {Item::Type::balanced, take(rest, 2)};
  }
  if (letter == 'f') {
    if (!rest.starts_with('[')) raise(lua_, "malformed pattern (a '[' must follow '%%f')");
    return {Item::Type::frontier, take_set(rest)};
  }
  const auto capture = static_cast<std::size_t>(letter - '1');
  if (capture >= captures_.size() || std::ranges::count(open, capture) != 0)
    raise(lua_, "malformed pattern ('%%%c' is not an earlier capture)", letter);
  return {.type = Item::Type::same_as, .capture = capture};
}

void Matcher::work(std::size_t steps) {
  constexpr std::size_t kStepsPerPayment = 256;
  unpaid_steps_ += steps;
  if (unpaid_steps_ >= kStepsPerPayment) Budget::of(lua_).spend(static_cast<double>(std::exchange(unpaid_steps_, 0)));
}

bool Matcher::has(const Item& item, unsigned char byte) {
  work(1 + item.set.size() / 8);
  if (item.set.size() == 1) return item.set.front() == '.' || static_cast<unsigned char>(item.set.front()) == byte;
  return item.set.front() == '%' ? is_in_class(item.set[1], byte) : is_in_brackets(item.set, byte);
}

std::optional<Matcher::Span> Matcher::search(std::size_t from, std::size_t last_end) {
  std::optional<Span> found;
  for (std::size_t at = from; !found && at <= (is_anchored_ ? from : text_.size()); ++at) {
    if (const std::optional<std::size_t> end = match(0, at); end && *end != last_end) found = {at, *end};
  }
  Budget::of(lua_).spend(static_cast<double>(1 + std::exchange(unpaid_steps_, 0)));
  return found;
}

std::optional<std::size_t> Matcher::match(std::size_t position, std::size_t at) {
  for (; position < items_.size(); ++position) {
    if (items_[position].repeat != 0) return match_repeat(position, at);
    const std::optional<std::size_t> next = match_once(items_[position], at);
    if (!next) return std::nullopt;
    at = *next;
  }
  return at;
}

std::optional<std::size_t> Matcher::match_repeat(std::size_t position, std::size_t at) {
  const Item& item = items_[position];
  work(1);
  if (item.repeat == '-') {
    for (;; ++at) {
      if (const std::optional<std::size_t> end = match(position + 1, at)) return end;
      if (!fits(item, at)) return std::nullopt;
    }
  }
  std::size_t most = 0;
  while ((item.repeat != '?' || most == 0) && fits(item, at + most)) ++most;
  for (std::size_t spare = 0; spare + (item.repeat == '+' ? 1 : 0) <= most; ++spare) {
    if (const std::optional<std::size_t> end = match(position + 1, at + most - spare)) return end;
  }
  return std::nullopt;
}

std::optional<std::size_t> Matcher::match_once(const Item& item, std::size_t at) {
  using Type = Item::Type;
  const auto end_if = [](bool is_met, std::size_t end) { return is_met ? std::optional(end) : std::nullopt; };
  if (item.type == Type::character && at < text_.size()) return end_if(has(item, text_[at]), at + 1);
  work(1);
  switch (item.type) {
    case Type::character:
      return std::nullopt;
    case Type::open:
      return captures_[item.capture].begin = at;
    case Type::close:
      return captures_[item.capture].end = at;
    case Type::end:
      return end_if(at == text_.size(), at);
    case Type::frontier:
      return end_if(!has(item, at == 0 ? '\0' : text_[at - 1]) && has(item, at < text_.size() ? text_[at] : '\0'), at);
    case Type::same_as: {
      const auto [begin, end, is_position] = captures_[item.capture];
      work((end - begin) / 32);
      return end_if(!is_position && text_.substr(at).starts_with(text_.substr(begin, end - begin)), at + end - begin);
    }
    case Type::balanced:
      break;
  }
  if (!text_.substr(at).starts_with(item.set.front())) return std::nullopt;
  for (std::size_t depth = 1; ++at < text_.size(); work(1)) {
    if (text_[at] == item.set.back()) {
      if (--depth == 0) return at + 1;
    } else if (text_[at] == item.set.front()) {
      ++depth;
    }
  }
  return std::nullopt;
}

}  // namespace script
