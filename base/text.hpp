// Small helpers for text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// Without the white space around it, Unicode's included: what Python's strip() leaves, as KDNs trim their text so.
std::string_view trim(std::string_view text);
std::string ascii_lower(std::string_view text);
bool starts_ignoring_case(std::string_view text, std::string_view start);
inline bool equals_ignoring_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && starts_ignoring_case(a, b);
}
// In time that does not show where they differ. An empty secret matches nothing.
bool matches_secret(std::string_view given, std::string_view secret);
std::string_view without_bom(std::string_view text);
std::size_t code_points(std::string_view utf8);
// At most `limit` bytes, cut between characters.
std::string_view first_bytes(std::string_view utf8, std::size_t limit);
// The trimmed, non-empty pieces of `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
// At most `limit` of `words`, with commas, and a count of the rest.
std::string listed(const std::vector<std::string>& words, std::size_t limit = 32);
// Users' text made fit for a log line or a header: control characters become '?', and it is cut after `limit` bytes.
std::string printable(std::string_view text, std::size_t limit = 256);
// For people: "850 ms", "1.25 s", "18.5 min".
std::string duration_words(double seconds);
// The finite number that is all of the trimmed `text`.
std::optional<double> parse_number(std::string_view text);

}  // namespace kvroute
