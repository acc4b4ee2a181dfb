#include "engine/config/key_list.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <regex>

#include "base/sha256.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kColumnNames = "key keys api_key api_keys apikey token tokens";
constexpr std::string_view kAfterKey = " \t,]";

bool is_letter_or_digit(char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Whatever is read as a key lets its sender in, so a word that may be anything else is refused.
const char* problem_of_bare_key(std::string_view key) {
  constexpr std::string_view kOtherWords = "null none nil true false";
  if (std::ranges::none_of(key, is_letter_or_digit) || key.starts_with("//") ||
      std::ranges::count(split(kOtherWords, ' '), ascii_lower(key)) != 0)
    return "it is no key; put a # before a heading or a comment";
  if (key.find_first_of("\"'`[{}<>;:#") != std::string_view::npos)
    return "it has punctuation that keys seldom have; write the key alone, or in quotes if all of it is the key";
  if (key.find('=') < key.find_last_not_of('=')) return "it looks like NAME=KEY; write the key alone";
  return nullptr;
}

class KeyReader {
 public:
  explicit KeyReader(bool takes_commas) : takes_commas_(takes_commas) {}

  // Returns what is wrong with the line, and then adds none of its keys.
  const char* read_line(std::string_view line, std::vector<ClientKey>& keys) {
    rest_ = trim(without_bom(line));
    if (rest_ == "---" || rest_ == "...") return nullptr;
    if (rest_.starts_with("- ") || rest_.starts_with("-\t")) skip(1);
    const std::size_t before = keys.size();
    const char* problem = read_keys(keys);
    if (problem != nullptr) keys.resize(before);
    return problem;
  }

  // Whether what was read as a list has turned out to be a heading, such as [production].
  bool has_heading() const { return has_heading_; }

 private:
  void skip(std::size_t bytes) { rest_ = trim(rest_.substr(bytes)); }

  const char* read_keys(std::vector<ClientKey>& keys) {
    bool may_have_key = true;
    while (!rest_.empty() && rest_.front() != '#') {
      const char first = rest_.front();
      if (first == '[' || first == ']' || first == ',') {
        if (first == '[' && (is_in_list_ || has_keys_)) return "it opens a list inside a list, or after other keys";
        if (first != ',') is_in_list_ = first == '[';
        has_list_ended_ = has_list_ended_ || first == ']';
        may_have_key = may_have_key || (first == ',' && (is_in_list_ || takes_commas_));
        skip(1);
        continue;
      }
      if (!may_have_key) {
        if (const char* problem = read_attribute(keys.back())) return problem;
        continue;
      }
      has_heading_ = has_list_ended_;
      if (has_list_ended_) return "it follows the end of a list; put a # before a heading in brackets";
      may_have_key = false;
      has_keys_ = true;
      if (const char* problem = read_key(keys)) return problem;
    }
    return nullptr;
  }

  bool is_at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  // Nothing if its quote is not closed.
  std::optional<std::string_view> take_word() {
    const bool is_quoted = is_at_quote();
    const std::size_t end =
        is_quoted ? rest_.find(rest_.front(), 1) : std::min(rest_.find_first_of(kAfterKey), rest_.size());
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view word = is_quoted ? trim(rest_.substr(1, end - 1)) : rest_.substr(0, end);
    skip(is_quoted ? end + 1 : end);
    return word;
  }

  const char* read_key(std::vector<ClientKey>& keys) {
    const bool is_quoted = is_at_quote();
    const std::optional<std::string_view> word = take_word();
    if (!word) return "a quote is not closed";
    const std::string_view key = *word;
    if (key.empty()) return "it has an empty key";
    if (std::ranges::any_of(key, [](unsigned char c) { return c < ' ' || c > '~'; }))
      return "it has a character that is not plain ASCII, such as a curly quote";
    if (starts_ignoring_case(key, kHashedKeyStart))
      return read_hash(ascii_lower(key.substr(kHashedKeyStart.size())), keys);
    if (is_quoted && key.find('\\') != std::string_view::npos)
      return "it has a backslash; write the key without escapes";
    if (const char* problem = is_quoted ? nullptr : problem_of_bare_key(key)) return problem;
    keys.push_back({sha256_hex(key)});
    return nullptr;
  }

  static const char* read_hash(std::string digits, std::vector<ClientKey>& keys) {
    if (digits.size() != 64 || digits.find_first_not_of("0123456789abcdef") != std::string::npos)
      return "sha256: must be followed by 64 hexadecimal digits, and nothing else inside any quotes";
    if (digits == sha256_hex("")) return "it is the hash of an empty key";
    keys.push_back({std::move(digits)});
    return nullptr;
  }

  const char* read_attribute(ClientKey& key) {
    const bool is_name = starts_ignoring_case(rest_, "name=");
    // A bare name beside a key might be a key too.
    if (!is_name && !starts_ignoring_case(rest_, "expires="))
      return "it has more than one word; write a key alone or with name=NAME and expires=DATE, and put a # before a "
             "comment";
    if (is_name ? !key.name.empty() : std::isfinite(key.expires)) return "it has name= or expires= twice";
    rest_.remove_prefix(rest_.find('=') + 1);
    const std::optional<std::string_view> value = take_word();
    if (!value) return "a quote is not closed";
    if (is_name) {
      key.name = *value;
      return value->empty() || printable(*value, kMaxKeyNameBytes) != *value ? "its name must have 1 to 128 bytes"
                                                                             : nullptr;
    }
    key.expires = parse_expiry(*value).value_or(HUGE_VAL);
    return std::isfinite(key.expires) ? nullptr : "expires must be a date such as 2030-06-30, or 2030-06-30T12:00:00Z";
  }

  bool takes_commas_;
  bool is_in_list_ = false, has_list_ended_ = false, has_keys_ = false, has_heading_ = false;
  std::string_view rest_;
};

}  // namespace

std::optional<double> parse_expiry(std::string_view text) {
  static const std::regex form(
      R"((\d{4})-(\d\d)-(\d\d)(?:t([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?:z|([+-])(\d\d):(\d\d))?)?)");
  const std::string lower = ascii_lower(first_bytes(text, 64));
  std::smatch parts;
  if (!std::regex_match(lower, parts, form)) return std::nullopt;
  const auto part = [&](std::size_t i) { return parse_number(parts.str(i)).value_or(0); };
  const auto date =
      std::chrono::year(static_cast<int>(part(1))) / static_cast<int>(part(2)) / static_cast<int>(part(3));
  if (!date.ok()) return std::nullopt;
  const std::chrono::duration<double> midnight = std::chrono::sys_days(date).time_since_epoch();
  return midnight.count() + 3600 * part(4) + 60 * part(5) + part(6) -
         (parts.str(7) == "-" ? -60 : 60) * (60 * part(8) + part(9));
}

KeyList read_key_file(std::string_view text) {
  KeyList list;
  KeyReader reader(false);
  std::size_t first_line = 0;
  std::string_view first_text;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (list.keys.empty()) first_line = number;
    if (list.keys.empty()) first_text = text.substr(0, end);
    const char* problem = reader.read_line(text.substr(0, end), list.keys);
    if (problem != nullptr && list.problem.empty()) list.problem = fmt::format("line {}: {}", number, problem);
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  if (reader.has_heading()) list.keys.clear();
  // As a spreadsheet saves it.
  const auto is_first = [&](std::string_view name) {
    const std::size_t at = ascii_lower(first_text).find(name);
    return at != std::string::npos && sha256_hex(first_text.substr(at, name.size())) == list.keys.front().digest;
  };
  if (list.keys.size() > 1 && std::ranges::any_of(split(kColumnNames, ' '), is_first)) {
    list.keys.erase(list.keys.begin());
    if (list.problem.empty())
      list.problem = fmt::format("line {}: it is the name of a column; put a # before it", first_line);
  }
  return list;
}

KeyList read_key_variable(std::string_view text) {
  KeyList list;
  if (const char* problem = KeyReader(true).read_line(text, list.keys)) list.problem = problem;
  return list;
}

}  // namespace kvroute
