#include "fingerprint/validation.hpp"

#include <cmath>

#include "base/text.hpp"

namespace kvroute {
namespace {

// A sign, digits with single underscores between them, and a fraction of zeros.
std::optional<Json> integer_in(std::string_view text) {
  // Unlike Python's strip(), its integer parser does not take the ASCII separators for white space.
  if (text.find_first_of("\x1C\x1D\x1E\x1F") != std::string_view::npos) return std::nullopt;
  text = trim(text);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (const std::size_t point = text.find('.'); point != std::string_view::npos) {
    if (point + 1 == text.size() || text.find_first_not_of('0', point + 1) != std::string_view::npos)
      return std::nullopt;
    text = text.substr(0, point);
  }
  if (text.empty() || text.find_first_not_of("0123456789_") != std::string_view::npos || text.starts_with('_') ||
      text.ends_with('_') || text.find("__") != std::string_view::npos) {
    return std::nullopt;
  }
  std::string digits;
  for (const char c : text) {
    if (c != '_' && (c != '0' || !digits.empty())) digits += c;
  }
  if (digits.empty()) return Json(0);
  return integer_from_digits(negative ? "-" + digits : digits);
}

}  // namespace

std::string FieldError::path() const {
  std::string out;
  for (const Json& step : loc) {
    if (step.is_string()) {
      out.append(out.empty() ? "" : ".").append(printable(step.get_ref<const std::string&>()));
    } else {
      out.append("[").append(to_text(step)).append("]");
    }
  }
  return out;
}

std::nullopt_t Validator::fail(std::string_view type, std::string message, const Json& input, Json context) {
  if (++failures_ <= kMaxErrors)
    errors_.push_back({std::string(type), loc_, std::move(message), input, std::move(context)});
  return std::nullopt;
}

std::optional<Json> Validator::string(const Json& value) {
  if (!value.is_string()) return fail("string_type", "must be a string; put it in quotes", value);
  return value;
}

std::optional<Json> Validator::strings(const Json& value) {
  if (!value.is_array()) return fail("list_type", "must be a list", value);
  const std::size_t before = failures_;
  for (std::size_t i = 0; i < value.size(); ++i) {
    const At at(*this, i);
    string(value[i]);
  }
  if (failures_ != before) return std::nullopt;
  return value;
}

std::optional<Json> Validator::dictionary(const Json& value) {
  if (!value.is_object()) return fail("dict_type", "must be an object", value);
  return value;
}

std::optional<Json> Validator::integer(const Json& value) {
  if (value.is_number_integer() || value.is_binary()) return value;
  if (value.is_boolean()) return Json(value.get<bool>() ? 1 : 0);
  if (value.is_string()) {
    std::optional<Json> parsed = integer_in(value.get_ref<const std::string&>());
    if (!parsed) return fail("int_parsing", "must be a whole number", value);
    return parsed;
  }
  if (!value.is_number_float()) return fail("int_type", "must be a whole number", value);
  const auto real = value.get<double>();
  if (!std::isfinite(real)) return fail("finite_number", "must be a finite number", value);
  if (real != std::floor(real)) return fail("int_from_float", "must be a whole number, without a fraction", value);
  if (std::fabs(real) >= 0x1p63)
    return fail("int_parsing_size", "is too large to be exact; write it as an integer", value);
  return Json(static_cast<std::int64_t>(real));
}

std::optional<Json> Validator::number(const Json& value) {
  if (value.is_boolean()) return Json(value.get<bool>() ? 1.0 : 0.0);
  if (value.is_string() || value.is_binary()) {
    const std::optional<double> parsed = parse_number(value.is_string() ? value.get<std::string>() : to_text(value));
    if (!parsed) return fail("float_parsing", "must be a number", value);
    return Json(*parsed);
  }
  if (!value.is_number()) return fail("float_type", "must be a number", value);
  if (!std::isfinite(value.get<double>())) return fail("finite_number", "must be a finite number", value);
  return Json(value.get<double>());
}

}  // namespace kvroute
