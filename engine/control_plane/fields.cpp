#include "engine/control_plane/fields.hpp"

#include <list>

#include "base/text.hpp"

namespace kvroute {
namespace {

[[noreturn]] void refuse(Validator& validator) {
  Json detail = Json::array();
  for (FieldError& error : validator.errors()) {
    Json& entry = detail.emplace_back(Json{{"type", error.type == "model_type" ? "model_attributes_type" : error.type},
                                           {"loc", error.loc},
                                           {"msg", error.path() + " " + error.message},
                                           {"input", std::move(error.input)}});
    if (!error.context.is_null()) entry["ctx"] = error.context;
  }
  throw HttpError{json_response({{"detail", std::move(detail)}}, 422)};
}

std::optional<Json> too_small(Validator& validator, const Json& value, const Json& min) {
  return validator.fail("greater_than_equal", "must be at least " + to_text(min), value, {{"ge", min}});
}

}  // namespace

const Json Fields::kRequired = Json::value_t::discarded;

Fields::Fields(const std::string& body) {
  values_.get_ref<Json::object_t&>().reserve(16);  // It copies its values when it grows.
  try {
    if (!body.empty()) body_ = parse_json(body);
    if (body_.is_object()) return;
    validator_.fail(body_.is_null() ? "missing" : "model_type", "must be a JSON object", body_);
  } catch (const JsonError& error) {
    const Validator::At at(validator_, error.offset == std::string::npos ? 0 : error.offset);
    validator_.fail("json_invalid", "is not valid JSON", Json::object(), {{"error", error.what()}});
  }
  refuse(validator_);
}

template <class Read>
Fields& Fields::read(const char* key, const Json& otherwise, Read read_value) {
  const Validator::At at(validator_, key);
  const auto given = body_.find(key);
  if (given == body_.end() && otherwise.is_discarded()) {
    validator_.fail("missing", "is required", body_);
  } else if (given == body_.end() || (given->is_null() && otherwise.is_null())) {
    values_[key] = otherwise;
  } else if (std::optional<Json> value = read_value(*given)) {
    values_[key] = *std::move(value);
  }
  return *this;
}

Fields& Fields::string(const char* key, const Json& otherwise) {
  return read(key, otherwise, [this](const Json& value) { return validator_.string(value); });
}

Fields& Fields::strings(const char* key, const Json& otherwise) {
  return read(key, otherwise, [this](const Json& value) { return validator_.strings(value); });
}

Fields& Fields::object(const char* key, const Json& otherwise) {
  return read(key, otherwise, [this](const Json& value) { return validator_.dictionary(value); });
}

Fields& Fields::integer(const char* key, const Json& otherwise, std::int64_t min, std::int64_t max) {
  return read(key, otherwise, [&](const Json& value) -> std::optional<Json> {
    const std::optional<Json> whole = validator_.integer(value);
    if (!whole) return std::nullopt;
    const std::string digits = to_text(*whole);
    Json exact = integer_from_digits(digits);
    if (exact.is_binary() ? digits.starts_with('-') : exact < min) return too_small(validator_, value, min);
    if (exact.is_binary() || exact > max) {
      return validator_.fail("less_than_equal", fmt::format("must be at most {}", max), value, {{"le", max}});
    }
    return exact;
  });
}

Fields& Fields::number(const char* key, const Json& otherwise, std::optional<double> min) {
  return read(key, otherwise, [&](const Json& value) {
    const std::optional<Json> real = validator_.number(value);
    return real && min && *real < *min ? too_small(validator_, value, *min) : real;
  });
}

Fields& Fields::id(const char* key, const Json& otherwise) {
  const Json& value = member(string(key, otherwise).values_, key);
  if (!value.is_string()) return *this;
  const auto& text = value.get_ref<const std::string&>();
  if (text != printable(text, kMaxNodeIdBytes) || (text.empty() && otherwise.is_discarded())) {
    fail({key}, "must be one line of 1 to 256 bytes");
  }
  return *this;
}

Fields& Fields::address() {
  if (const Json& host = member(string("host").values_, "host"); host.is_string()) {
    try {
      parse_host(host.get_ref<const std::string&>());
    } catch (const UrlError&) {
      fail({"host"}, "must be a host name or an IP address");
    }
  }
  return integer("port", kRequired, 1, UINT16_MAX);
}

CapabilitiesPtr Fields::capabilities(const char* key) {
  const Validator::At at(validator_, key);
  const Json& value = member(body_, key);
  return value.is_null() ? nullptr : Capabilities::read(value, validator_);
}

void Fields::fail(std::initializer_list<const char*> path, std::string_view message) {
  std::list<Validator::At> steps;
  const Json* input = &body_;
  for (const char* key : path) {
    steps.emplace_back(validator_, key);
    input = &member(*input, key);
  }
  validator_.fail("value_error", std::string(message), *input);
}

Json& Fields::check() {
  if (validator_.failures() != 0) refuse(validator_);
  return values_;
}

bool query_flag(const http::Head& head, const char* key, bool otherwise) {
  const std::optional<std::string> text = head.query_value(key);
  if (!text) return otherwise;
  if (http::is_one_of(*text, {"true", "1", "yes", "on", "t", "y"})) return true;
  if (http::is_one_of(*text, {"false", "0", "no", "off", "f", "n"})) return false;
  Validator validator;
  const Validator::At in_query(validator, "query");
  const Validator::At at(validator, key);
  validator.fail("bool_parsing", "must be true or false", *text);
  refuse(validator);
}

}  // namespace kvroute
