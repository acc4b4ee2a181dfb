#include "engine/protocol/json_body.hpp"

#include <fmt/core.h>

#include <charconv>

#include "engine/protocol/long_texts.hpp"

namespace kvroute {
namespace {

// A parser keeps the memory of the largest body that it has seen.
constexpr std::size_t kSharedParserBytes = 1 << 20;

bool is_too_large(std::string_view number) {
  if (number.find_first_not_of("0123456789") == std::string_view::npos) return number.size() > 18 && number[0] != '0';
  double value = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
  return error == std::errc::result_out_of_range && end == number.end();
}

// simdjson refuses two things that are valid JSON and that clients send: half of a surrogate pair, where a string was
// cut, and a number beyond 64 bits. Returns a copy that it takes, for scanning only.
std::string tamed(std::string body) {
  bool in_string = false;
  for (std::size_t i = 0; i < body.size(); ++i) {
    const std::string_view rest = std::string_view(body).substr(i);
    if (in_string && body[i] == '\\') {
      const unsigned unit = escaped_unit(rest).value_or(0);
      if (unit >> 10U == 0x36 && escaped_unit(rest.substr(6)).value_or(0) >> 10U == 0x37) {
        i += 10;
      } else if (unit >> 11U == 0x1B) {
        body.replace(i, 6, "\\ufffd");
      }
      ++i;
    } else if (body[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && body[i] >= '0' && body[i] <= '9') {
      const std::string_view number = rest.substr(0, rest.find_first_not_of("0123456789.eE+-"));
      if (is_too_large(number)) {
        body.replace(i, number.size(), std::string("1e99").append(number.size() - 4, ' '));
      }
      i += number.size() - 1;
    }
  }
  return body;
}

}  // namespace

std::size_t JsonBody::bytes_to_parse(std::string_view body) {
  if (body.size() <= kSharedParserBytes) return 0;
  // A value and its separator take 8 bytes of the parser's index and 16 of its tape, and strings are copied.
  const auto is_separator = [](char c) { return c == ',' || c == ':' || c == '[' || c == '{'; };
  return 24 * static_cast<std::size_t>(std::ranges::count_if(body, is_separator)) + body.size();
}

JsonBody::JsonBody(const std::string& body) {
  thread_local simdjson::dom::parser shared_parser;
  simdjson::dom::parser& parser = body.size() <= kSharedParserBytes ? shared_parser : own_parser_;
  simdjson::error_code error = simdjson::SUCCESS;
  // simdjson refuses a document that reaches its limit.
  if (parser.max_depth() != kMaxBodyDepth + 1) error = parser.allocate(body.size() + 1, kMaxBodyDepth + 1);

  if (error == simdjson::SUCCESS) error = parser.parse(body).get(root_);
  if (error != simdjson::SUCCESS && error != simdjson::DEPTH_ERROR && error != simdjson::UTF8_ERROR) {
    const std::string copy = tamed(body);
    error = parser.parse(copy).get(root_);
  }
  if (error == simdjson::DEPTH_ERROR) {
    error_ = {400, "too_deep", fmt::format("The body is nested deeper than {} levels.", kMaxBodyDepth)};
  } else if (error != simdjson::SUCCESS) {
    error_ = {400, "invalid_json", fmt::format("The body is not valid JSON: {}", simdjson::error_message(error))};
  } else if (!root_.is_object()) {
    error_ = {400, "invalid_json", "The body must be a JSON object."};
  }
}

}  // namespace kvroute
