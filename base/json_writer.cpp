#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace kvroute {
namespace {

// The length of the well-formed multi-byte UTF-8 sequence that opens `text`, or 0.
std::size_t sequence_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const unsigned lead = byte(0);
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  const unsigned low = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  const unsigned high = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  if (byte(1) < low || byte(1) > high) return 0;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
  }
  return length;
}

bool is_plain(char c) { return static_cast<signed char>(c) >= 0x20 && c != '"' && c != '\\'; }

// fmt's shortest form changes to an exponent at the same sizes as Python's repr: under 1e-4 and from 1e16.
std::string python_repr(double value) {
  if (!std::isfinite(value)) return "null";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

struct Writer {
  bool sorted = false;
  bool pretty = false;
  std::string out;

  void separate(bool first, std::size_t depth) {
    if (!first) out += ',';
    if (pretty) out.append("\n").append(2 * depth, ' ');
  }

  void write_object(const Json::object_t& object, std::size_t depth) {
    std::vector<const Json::object_t::value_type*> members;
    members.reserve(object.size());
    for (const auto& each : object) members.push_back(&each);
    if (sorted) std::ranges::sort(members, [](const auto* a, const auto* b) { return a->first < b->first; });
    out += '{';
    for (const auto* each : members) {
      separate(each == members.front(), depth + 1);
      out.append(json_string(each->first)).append(pretty ? ": " : ":");
      write(each->second, depth + 1);
    }
    if (!members.empty()) separate(true, depth);
    out += '}';
  }

  void write(const Json& value, std::size_t depth) {
    if (value.is_object()) {
      write_object(value.get_ref<const Json::object_t&>(), depth);
    } else if (value.is_array()) {
      out += '[';
      for (std::size_t i = 0; i < value.size(); ++i) {
        separate(i == 0, depth + 1);
        write(value[i], depth + 1);
      }
      if (!value.empty()) separate(true, depth);
      out += ']';
    } else if (value.is_string()) {
      out += json_string(value.get_ref<const std::string&>());
    } else if (value.is_boolean()) {
      out += value.get<bool>() ? "true" : "false";
    } else if (value.is_number_float()) {
      out += python_repr(value.get<double>());
    } else {
      out += integer_digits(value).value_or("null");
    }
  }
};

std::string written(Writer writer, const Json& value) {
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace

void append_escaped(std::string& out, std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte >= 0x80) {
      const std::size_t length = sequence_length(text.substr(i));
      out += length == 0 ? "\xEF\xBF\xBD" : text.substr(i, length);
      i += length == 0 ? 0 : length - 1;
    } else if (is_plain(text[i])) {
      const std::size_t start = i;
      while (i + 1 < text.size() && is_plain(text[i + 1])) ++i;
      out.append(text.substr(start, i + 1 - start));
    } else if (const auto special = kSpecial.find(text[i]); special != std::string_view::npos) {
      out.append(1, '\\').append(1, kLetters[special]);
    } else {
      out += fmt::format("\\u{:04x}", byte);
    }
  }
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  append_escaped(out, text);
  out += '"';
  return out;
}

std::string to_text(const Json& value) { return written({}, value); }
std::string to_sorted_text(const Json& value) { return written({.sorted = true}, value); }
std::string to_pretty_text(const Json& value) { return written({.pretty = true}, value); }

}  // namespace kvroute
