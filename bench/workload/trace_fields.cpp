#include "bench/workload/trace_fields.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute::bench {

dom::element field(dom::object line, std::string_view key) {
  dom::element value;
  if (line.at_key_case_insensitive(key).get(value) != simdjson::SUCCESS)
    throw InputError(fmt::format("{} is missing", key));
  return value;
}

double number(dom::object line, std::string_view key, double max, bool whole) {
  const dom::element value = field(line, key);
  double parsed = NAN;
  if (std::string_view text; value.get(text) == simdjson::SUCCESS) {
    parsed = parse_number(text).value_or(NAN);
  } else if (value.is_number()) {
    parsed = value.get_double().value_unsafe();
  }
  if (!(parsed >= 0 && parsed <= max) || (whole && parsed != std::floor(parsed))) {
    throw InputError(fmt::format("{} must be a {}number from 0 to {:g}, not {}", key, whole ? "whole " : "", max,
                                 printable(simdjson::minify(value), 40)));
  }
  return parsed;
}

std::optional<std::uint64_t> id_of(dom::element value) {
  if (std::uint64_t id = 0; value.get(id) == simdjson::SUCCESS) return id;
  if (std::int64_t id = 0; value.get(id) == simdjson::SUCCESS) return static_cast<std::uint64_t>(id);
  if (double id = 0; value.get(id) == simdjson::SUCCESS && id == std::floor(id) && id >= 0 && id < 0x1p53)
    return static_cast<std::uint64_t>(id);
  if (std::string_view id; value.get(id) == simdjson::SUCCESS) return hash64(id);
  return std::nullopt;
}

bool has_field(dom::object line, std::string_view key) {
  dom::element value;
  return line.at_key_case_insensitive(key).get(value) == simdjson::SUCCESS && !value.is_null();
}

dom::array list(dom::object line, std::string_view key) {
  dom::array items;
  if (field(line, key).get(items) != simdjson::SUCCESS) throw InputError(fmt::format("{} must be a list", key));
  return items;
}

std::string_view text(dom::object line, std::string_view key) {
  std::string_view value;
  return line.at_key_case_insensitive(key).get(value) == simdjson::SUCCESS ? value : "";
}

void for_each_line(std::string_view lines, const std::string& name, const std::function<void(dom::object)>& read) {
  dom::parser parser;
  const char line_end = lines.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::size_t line_number = 1; !lines.empty(); ++line_number) {
    const std::size_t length = std::min(lines.find(line_end), lines.size());
    const std::string_view line = trim(without_bom(lines.substr(0, length)));
    lines.remove_prefix(std::min(length + 1, lines.size()));
    if (line.empty()) continue;
    try {
      dom::object object;
      if (parser.parse(line.data(), line.size()).get(object) != simdjson::SUCCESS)
        throw InputError("it is not a whole JSON object; a trace has one on each line");
      read(object);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: line {}: {}", name, line_number, error.what()));
    }
  }
}

}  // namespace kvroute::bench
