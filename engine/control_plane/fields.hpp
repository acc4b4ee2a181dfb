#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "fingerprint/capabilities.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {

// Reads the fields of a control request's body with CacheRoute's defaults and coercions; unknown ones are ignored.
// Each call puts the field's value in values(), or notes an error for check().
class Fields {
 public:
  // In place of a default. A default of null also allows null.
  static const Json kRequired;

  // Throws the 422 HttpError unless `body` is a JSON object.
  explicit Fields(const std::string& body);

  Fields& string(const char* key, const Json& otherwise = kRequired);
  Fields& strings(const char* key, const Json& otherwise = Json::array());
  Fields& object(const char* key, const Json& otherwise = Json::object());
  Fields& integer(const char* key, const Json& otherwise, std::int64_t min = INT64_MIN, std::int64_t max = INT64_MAX);
  Fields& number(const char* key, const Json& otherwise, std::optional<double> min = std::nullopt);
  // A string that is fit for headers and logs.
  Fields& id(const char* key, const Json& otherwise = kRequired);
  // `host` and `port`.
  Fields& address();
  // Null if the field is absent, null or wrong.
  CapabilitiesPtr capabilities(const char* key);
  void fail(std::initializer_list<const char*> path, std::string_view message);

  // Throws the 422 HttpError if anything was wrong.
  Json& check();
  const Json& body() const { return body_; }
  const Json& values() const { return values_; }

 private:
  template <class Read>
  Fields& read(const char* key, const Json& otherwise, Read read_value);

  Validator validator_;
  Validator::At in_body_{validator_, "body"};
  Json body_;
  Json values_ = Json::object();
};

// A flag in the query. Throws the 422 HttpError.
bool query_flag(const http::Head& head, const char* key, bool otherwise);

}  // namespace kvroute
