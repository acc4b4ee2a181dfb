#include "engine/config/setting.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr double kMinSeconds = 0.001;
constexpr double kMaxSeconds = 365 * 86400.0;

// Templates and the environment put numbers in quotes.
double as_number(const Json& value) {
  if (value.is_string()) return parse_number(value.get_ref<const std::string&>()).value_or(NAN);
  return value.is_number() ? value.get<double>() : NAN;
}

}  // namespace

bool Setting::given() const { return !value_->is_null(); }
bool Setting::is_blank() const { return !given() && value_ != &member(Json(), ""); }
bool Setting::is_text() const { return value_->is_string(); }

void Setting::fail(std::string_view problem) const {
  throw InputError(path_.empty() ? std::string(problem) : fmt::format("{}: {}", printable(path_), problem));
}

void Setting::expected(std::string_view wanted) const {
  const std::string found =
      value_->is_object() ? "an object" : (value_->is_array() ? "a list" : printable(to_text(*value_), 64));
  fail(fmt::format("must be {}, not {}", wanted, found));
}

Setting Setting::child(const Json& value, std::string_view key) const {
  return {value, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

void Setting::text(std::string& out) const {
  if (!given()) return;
  if (!is_text()) expected(value_->is_structured() ? "text" : "text (put it in quotes)");
  out = trim(value_->get_ref<const std::string&>());
  if (out.empty()) expected("some text");
}

void Setting::flag(bool& out) const {
  if (!given()) return;
  if (!value_->is_boolean()) expected("true or false");
  out = value_->get<bool>();
}

void Setting::number(double& out, double min, double max) const {
  if (!given()) return;
  out = as_number(*value_);
  if (!(out >= min && out <= max)) expected(fmt::format("a number from {} to {}", min, max));
}

void Setting::seconds(Duration& out) const {
  if (!given()) return;
  const double value = as_number(*value_);
  if (!(value >= kMinSeconds && value <= kMaxSeconds)) expected("a number of seconds, from 0.001 to a year");
  out = from_seconds(value);
}

void Setting::seconds_or_zero(Duration& out) const {
  if (as_number(*value_) == 0) {
    out = {};
  } else {
    seconds(out);
  }
}

void Setting::route(std::string& out) const {
  if (!given()) return;
  text(out);
  if (!out.starts_with('/') || out.size() > 1024 ||
      std::ranges::any_of(out, [](unsigned char c) { return c <= ' ' || c >= 0x7F || c == '?' || c == '#'; }))
    expected("a path such as /v1/classify");
  while (out.size() > 1 && out.ends_with('/')) out.pop_back();
}

std::uint64_t Setting::whole_number(std::uint64_t min, std::uint64_t max) const {
  const double value = as_number(*value_);
  if (!(value >= static_cast<double>(min) && value <= static_cast<double>(max)) || value != std::floor(value)) {
    expected(fmt::format("a whole number from {} to {}", min, max));
  }
  return static_cast<std::uint64_t>(value);
}

void Setting::url(Url& out) const {
  if (!given()) return;
  if (!is_text()) expected("a URL such as http://127.0.0.1:8000");
  try {
    out = parse_url(value_->get_ref<const std::string&>());
  } catch (const UrlError& error) {
    fail(fmt::format("{}; write a URL such as http://127.0.0.1:8000", error.what()));
  }
}

void Setting::listen_address(Url& out) const {
  if (!given()) return;
  try {
    out = parse_listen_address(is_text() ? value_->get<std::string>() : to_text(*value_));
  } catch (const UrlError& error) {
    fail(fmt::format("{}; write HOST:PORT, such as 127.0.0.1:7001", error.what()));
  }
}

void Setting::texts(std::vector<std::string>& out) const {
  if (!given()) return;
  out.clear();
  for (const Setting& item : list()) item.text(out.emplace_back());
}

void Setting::either(bool& out, std::string_view yes, std::string_view no) const {
  if (!given()) return;
  const std::string word = is_text() ? ascii_lower(trim(value_->get_ref<const std::string&>())) : "";
  if (word != yes && word != no) expected(fmt::format(R"("{}" or "{}")", no, yes));
  out = word == yes;
}

std::vector<Setting> Setting::list() const {
  std::vector<Setting> items;
  if (!given()) return items;
  if (!value_->is_array()) expected("a list, such as [...]");
  for (const Json& item : *value_) {
    items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
    if (item.is_null()) items.back().fail("is empty; fill it in or remove it");
  }
  return items;
}

std::vector<Setting> Setting::one_or_list() const {
  return !given() || value_->is_array() ? list() : std::vector{*this};
}

std::vector<std::pair<std::string, Setting>> Setting::map() const {
  std::vector<std::pair<std::string, Setting>> entries;
  if (!given()) return entries;
  if (!value_->is_object()) expected("an object of keys and values");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>())
    entries.emplace_back(key, child(value, key));
  return entries;
}

void Setting::object(const std::function<void(Keys&)>& read) const {
  const auto entries = map();
  Keys keys(*this);
  read(keys);
  for (const auto& [key, value] : entries) {
    if (std::ranges::find(keys.asked_, key) == keys.asked_.end())
      value.fail("unknown key; " + suggest(key, keys.asked_));
  }
}

Setting Setting::Keys::operator[](const char* key) {
  if (std::ranges::find(asked_, key) == asked_.end()) asked_.emplace_back(key);
  return parent_.child(member(parent_.json(), key), key);
}

}  // namespace kvroute
