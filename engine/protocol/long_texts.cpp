#include "engine/protocol/long_texts.hpp"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "engine/protocol/string_end.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kShortestLifted = 64;
// A stand-in is this, then its number. A body with a string of its own that begins so is parsed whole.
constexpr std::string_view kMark = "\\u0000";

// The router reads what stands under these keys for itself, so the parser must see it. A key with an escape may be one.
bool is_read_verbatim(std::string_view key) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"model", "lora_path", "knowledge_ids", "previous_response_id", "session_id",
                                       "prompt_cache_key", "user_id", "stream", "RAG", "Injection_type"});
  return std::ranges::find(kKeys, key) != kKeys.end() || key.find('\\') != std::string_view::npos;
}

// The offset of the first quote or backslash among eight bytes, or 8. Such a byte becomes zero, and the subtraction
// then sets its top bit; only bytes behind it can be marked wrongly.
std::size_t first_special(const char* text) {
  constexpr std::uint64_t kOnes = 0x0101010101010101U;
  std::uint64_t word = 0;
  std::memcpy(&word, text, sizeof word);
  const auto zeros = [](std::uint64_t bytes) { return (bytes - kOnes) & ~bytes & kOnes * 0x80; };
  return static_cast<std::size_t>(std::countr_zero(zeros(word ^ kOnes * '"') | zeros(word ^ kOnes * '\\'))) / 8;
}

// Most strings are keys and short words, which the parser will check. For them the full search would be all set-up.
std::optional<StringEnd> find_end(std::string_view text) {
  for (std::size_t at = 0; at < 32 && at + 8 <= text.size(); at += 8) {
    const std::size_t special = at + first_special(text.data() + at);
    if (special == at + 8) continue;
    if (text[special] == '"') return StringEnd{special};
    break;
  }
  return find_string_end(text);
}

// What follows the backslash, if the standard spelling escapes this character.
char escape_of(unsigned character) {
  switch (character) {
    case '"':
    case '\\':
      return static_cast<char>(character);
    case '\n':
      return 'n';
    case '\r':
      return 'r';
    case '\t':
      return 't';
    default:
      return 0;
  }
}

char* write_character(unsigned point, char* out) {
  if (const char escape = escape_of(point); escape != 0) {
    *out++ = '\\';
    point = static_cast<unsigned char>(escape);
  }
  const int more = point < 0x80 ? 0 : (point < 0x800 ? 1 : (point < 0x10000 ? 2 : 3));
  constexpr std::array<unsigned, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  *out++ = static_cast<char>(kLeads[more] | (point >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) *out++ = static_cast<char>(0x80U | ((point >> (6 * i)) & 0x3FU));
  return out;
}

// Takes one escape off the front of `raw`. Half of a surrogate pair reads as U+FFFD.
std::optional<unsigned> take_escape(std::string_view& raw) {
  constexpr std::string_view kLetters = "n\"\\tr/bf";
  constexpr std::string_view kCharacters = "\n\"\\\t\r/\b\f";
  std::optional<unsigned> point = escaped_unit(raw);
  if (!point) {
    const auto* letter = std::ranges::find(kLetters, raw[1]);
    raw.remove_prefix(2);
    return letter == kLetters.end() ? std::nullopt : std::optional<unsigned>(kCharacters[letter - kLetters.begin()]);
  }
  raw.remove_prefix(6);
  if (*point >> 11U != 0x1B) return point;
  const unsigned low = escaped_unit(raw).value_or(0);
  if (*point >> 10U != 0x36 || low >> 10U != 0x37) return 0xFFFD;
  raw.remove_prefix(6);
  return 0x10000 + ((*point & 0x3FFU) << 10U) + (low & 0x3FFU);
}

}  // namespace

std::optional<unsigned> escaped_unit(std::string_view text) {
  static constexpr auto kDigits = [] {
    std::array<std::int8_t, 256> digits{};
    digits.fill(-1);
    for (std::int8_t i = 0; i < 16; ++i) digits["0123456789abcdef"[i]] = digits["0123456789ABCDEF"[i]] = i;
    return digits;
  }();
  if (text.size() < 6 || text[0] != '\\' || text[1] != 'u') return std::nullopt;
  int unit = 0;
  for (const char digit : text.substr(2, 4)) unit = unit * 16 | kDigits[static_cast<unsigned char>(digit)];
  return unit < 0 ? std::nullopt : std::optional<unsigned>(unit);
}

LongTexts::LongTexts(const std::string& body) : body_(body) {
  if (!extract()) texts_.clear();
}

bool LongTexts::extract() {
  const std::string_view body = body_;
  std::size_t copied = 0;
  std::string_view last_key;
  const auto next_quote = [body](std::size_t at) {
    // It is usually a byte or three away, which is too near for memchr.
    for (const std::size_t near = std::min(at + 4, body.size()); at < near; ++at) {
      if (body[at] == '"') return at;
    }
    return body.find('"', at);
  };
  for (std::size_t quote = next_quote(0); quote != std::string_view::npos; quote = next_quote(quote + 1)) {
    const std::size_t start = quote + 1;
    const std::optional<StringEnd> end = find_end(body.substr(start));
    if (!end || body.substr(start).starts_with(kMark)) return false;
    const std::string_view raw = body.substr(start, end->size);
    quote = start + raw.size();
    std::size_t next = quote + 1;
    while (next < body.size() && static_cast<unsigned char>(body[next]) <= ' ') ++next;
    if (next < body.size() && body[next] == ':') {
      last_key = raw;
    } else if (raw.size() >= kShortestLifted && !is_read_verbatim(last_key)) {
      if (!end->is_ascii && !simdjson::validate_utf8(raw.data(), raw.size())) return false;
      const std::optional<std::string_view> text = end->is_standard ? raw : respell(raw);
      if (!text) return false;
      if (texts_.empty()) rest_.reserve(body.size() / 16);
      rest_.append(body.substr(copied, start - copied)).append(kMark).append(std::to_string(texts_.size()));
      texts_.push_back(*text);
      copied = quote;
    }
  }
  if (texts_.empty()) return true;
  rest_.reserve(rest_.size() + body.size() - copied + simdjson::SIMDJSON_PADDING);
  rest_.append(body.substr(copied));
  return true;
}

// No character's standard spelling is longer than another spelling of it.
std::optional<std::string_view> LongTexts::respell(std::string_view raw) {
  if (respelt_.empty()) respelt_.reserve(body_.size());
  const std::size_t start = respelt_.size();
  respelt_.resize(start + raw.size());
  char* out = respelt_.data() + start;
  while (!raw.empty()) {
    if (raw.front() == '\\') {
      const std::optional<unsigned> point = take_escape(raw);
      if (!point) return std::nullopt;
      out = write_character(*point, out);
    } else {
      const std::size_t plain = standard_length(std::string_view(body_).substr(raw.data() - body_.data()));
      out += raw.copy(out, plain);
      raw.remove_prefix(plain);
    }
  }
  respelt_.resize(static_cast<std::size_t>(out - respelt_.data()));
  return std::string_view(respelt_).substr(start);
}

std::string_view LongTexts::normalise_escapes(std::string_view parsed) {
  if (std::size_t number = 0; !texts_.empty() && parsed.starts_with('\0')) {
    std::from_chars(parsed.begin() + 1, parsed.end(), number);
    return texts_.at(number);
  }
  const auto may_need_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  if (std::ranges::none_of(parsed, may_need_escape)) return parsed;
  scratch_.clear();
  std::size_t copied = 0;
  for (std::size_t i = 0; i < parsed.size(); ++i) {
    const char escape = escape_of(static_cast<unsigned char>(parsed[i]));
    if (escape == 0) continue;
    scratch_.append(parsed.substr(copied, i - copied)).append({'\\', escape});
    copied = i + 1;
  }
  return scratch_.append(parsed.substr(copied));
}

}  // namespace kvroute
