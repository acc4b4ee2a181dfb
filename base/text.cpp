#include "base/text.hpp"

#include <fmt/core.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace kvroute {
namespace {

constexpr std::array<std::string_view, 19> kWideSpaces = {
    "\xC2\x85", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
    "\u2007",   "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"};

// The bytes of the white space character at one end of `text`, or 0.
std::size_t space_at(std::string_view text, bool front) {
  if (text.empty()) return 0;
  const auto byte = static_cast<unsigned char>(front ? text.front() : text.back());
  if (byte < 0x80) return (byte >= '\t' && byte <= '\r') || (byte >= 0x1C && byte <= ' ') ? 1 : 0;
  for (const std::string_view space : kWideSpaces) {
    if (front ? text.starts_with(space) : text.ends_with(space)) return space.size();
  }
  return 0;
}

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0U) == 0x80; }

}  // namespace

std::string_view trim(std::string_view text) {
  while (const std::size_t bytes = space_at(text, true)) text.remove_prefix(bytes);
  while (const std::size_t bytes = space_at(text, false)) text.remove_suffix(bytes);
  return text;
}

std::string ascii_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = lower(c);
  return out;
}

bool starts_ignoring_case(std::string_view text, std::string_view start) {
  return std::ranges::equal(text.substr(0, start.size()), start, [](char x, char y) { return lower(x) == lower(y); });
}

bool matches_secret(std::string_view given, std::string_view secret) {
  return !secret.empty() && given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), given.size()) == 0;
}

std::string_view without_bom(std::string_view text) { return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text; }

std::size_t code_points(std::string_view utf8) {
  return utf8.size() - static_cast<std::size_t>(std::ranges::count_if(utf8, continues_character));
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.push_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string listed(const std::vector<std::string>& words, std::size_t limit) {
  if (words.empty()) return "none";
  std::string out;
  for (std::size_t i = 0; i < std::min(words.size(), limit); ++i) out.append(i == 0 ? "" : ", ").append(words[i]);
  if (words.size() > limit) out.append(" and ").append(std::to_string(words.size() - limit)).append(" more");
  return out;
}

std::string_view first_bytes(std::string_view utf8, std::size_t limit) {
  std::size_t end = std::min(utf8.size(), limit);
  while (end > 0 && end < utf8.size() && continues_character(utf8[end])) --end;
  return utf8.substr(0, end);
}

std::string printable(std::string_view text, std::size_t limit) {
  std::string out(first_bytes(text, limit));
  std::ranges::replace_if(out, [](char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7F; }, '?');
  return out.size() < text.size() ? out + "..." : out;
}

std::optional<double> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string duration_words(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", std::round(seconds * 1e5) / 100);
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  return seconds < 7200 ? fmt::format("{:.3g} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace kvroute
