#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/json.hpp"

namespace kvroute {
namespace {

// nlohmann's parser stops at a number that overflows its float type. With long double it passes 1e400 and integers of
// 4,900 digits, more than Python reads, and the builder converts from the number's text.
using WideJson =
    nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, long double>;

class Builder {
 public:
  Builder(RepeatedKeys repeated, std::size_t max_depth) : repeated_(repeated), max_depth_(max_depth) {}

  Json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(long double /*value*/, const std::string& text) {
    if (text.find_first_of(".eE") == std::string::npos) return add(integer_from_digits(text));
    return add(std::strtod(text.c_str(), nullptr));
  }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(WideJson::binary_t& /*value*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(false); }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool key(std::string& name) {
    Frame& frame = frames_.back();
    const auto [position, is_new] = frame.positions.try_emplace(name, frame.values.size());
    if (!is_new && repeated_ == RepeatedKeys::refuse) {
      throw JsonError(fmt::format("the key {} appears twice", json_string(name)), std::string::npos);
    }
    frame.next = position->second;
    if (is_new) {
      frame.keys.push_back(std::move(name));
      frame.values.emplace_back();
    }
    return true;
  }
  bool end_array() {
    Json array = std::move(frames_.back().values);
    frames_.pop_back();
    return add(std::move(array));
  }
  bool end_object() {
    // Filled as the vector that it is: inserting by key would search it each time.
    Json object = Json::object();
    auto& members = object.get_ref<Json::object_t&>();
    Frame& frame = frames_.back();
    members.reserve(frame.keys.size());
    for (std::size_t i = 0; i < frame.keys.size(); ++i) {
      members.emplace_back(std::move(frame.keys[i]), std::move(frame.values[i]));
    }
    frames_.pop_back();
    return add(std::move(object));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const nlohmann::detail::exception& error) {
    // Keep the explanation; drop the library's prefix and its echo of the input.
    std::string message = error.what();
    if (const auto dash = message.find(" - "); dash != std::string::npos) message.erase(0, dash + 3);
    if (error.id == kNumberOverflow) message = "a number is too large";
    throw JsonError(message.substr(0, message.find("; last read")), position == 0 ? 0 : position - 1);
  }

 private:
  static constexpr int kNumberOverflow = 406;

  struct Frame {
    bool is_object = false;
    Json::array_t values;
    std::vector<std::string> keys;
    std::unordered_map<std::string, std::size_t> positions;
    std::size_t next = 0;
  };

  bool open(bool is_object) {
    if (frames_.size() == max_depth_) {
      throw JsonError(fmt::format("nested deeper than {} levels", max_depth_), std::string::npos);
    }
    frames_.emplace_back().is_object = is_object;
    return true;
  }

  bool add(Json value) {
    if (frames_.empty()) {
      root_ = std::move(value);
    } else if (Frame& frame = frames_.back(); frame.is_object) {
      frame.values[frame.next] = std::move(value);
    } else {
      frame.values.push_back(std::move(value));
    }
    return true;
  }

  RepeatedKeys repeated_;
  std::size_t max_depth_;
  std::vector<Frame> frames_;
  Json root_;
};

// Respells Python's NaN and Infinity as a number that overflows a double.
std::string without_python_constants(std::string_view text) {
  std::string out;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i);
    const bool starts_value = i == 0 || std::string_view(":,[- \t\r\n").find(text[i - 1]) != std::string_view::npos;
    if (!in_string && starts_value && (rest.starts_with("NaN") || rest.starts_with("Infinity"))) {
      out += "1e999 ";
      i += rest[0] == 'N' ? 2 : 7;
      continue;
    }
    out += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\' && i + 1 < text.size()) out += text[++i];
  }
  return out;
}

}  // namespace

Json parse_json(std::string_view text, RepeatedKeys repeated, std::size_t max_depth) {
  if (const auto nul = text.find('\0'); nul != std::string_view::npos) throw JsonError("a NUL byte", nul);
  std::string respelled;
  if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos) {
    respelled = without_python_constants(text);
    text = respelled;
  }
  Builder builder(repeated, max_depth);
  WideJson::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

Json try_parse_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const JsonError&) {
    return Json::value_t::discarded;
  }
}

std::string text_at(const Json& value, std::string_view key) {
  const Json& found = member(value, key);
  return found.is_string() ? found.get<std::string>() : "";
}

const Json& member(const Json& value, std::string_view key) {
  static const Json absent;
  if (!value.is_object()) return absent;
  for (const auto& [name, found] : value.get_ref<const Json::object_t&>()) {
    if (name == key) return found;
  }
  return absent;
}

Json merged(Json base, const Json& patch) {
  auto& members = base.get_ref<Json::object_t&>();
  std::unordered_map<std::string, std::ptrdiff_t> positions;
  for (const auto& each : members) positions.emplace(each.first, positions.size());
  for (const auto& [key, value] : patch.get_ref<const Json::object_t&>()) {
    if (const auto found = positions.find(key); found != positions.end()) {
      (members.begin() + found->second)->second = value;
    } else {
      members.emplace_back(key, value);
    }
  }
  return base;
}

Json integer_from_digits(std::string_view digits) {
  std::int64_t small = 0;
  if (std::from_chars(digits.begin(), digits.end(), small).ec == std::errc()) return small;
  return Json::binary(std::vector<std::uint8_t>(digits.begin(), digits.end()));
}

std::optional<std::string> integer_digits(const Json& value) {
  if (value.is_number_unsigned()) return std::to_string(value.get<std::uint64_t>());
  if (value.is_number_integer()) return std::to_string(value.get<std::int64_t>());
  if (value.is_binary()) return std::string(value.get_binary().begin(), value.get_binary().end());
  return std::nullopt;
}

}  // namespace kvroute
