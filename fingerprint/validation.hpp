// Checking JSON as CacheRoute does: the same coercions, and the same error types and locations.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace kvroute {

struct FieldError {
  std::string type;
  Json loc;  // Keys and indexes, from the root.
  std::string message;
  Json input;
  Json context;  // Null if there is none.

  // Such as adapters[0].identifier.
  std::string path() const;
};

// Collects every error of one document, up to a limit that keeps the answer small. Each check returns the coerced
// value, or nothing after noting an error at the current location.
class Validator {
 public:
  static constexpr std::size_t kMaxErrors = 256;

  // Extends the location for as long as it lives.
  class [[nodiscard]] At {
   public:
    At(Validator& validator, Json step) : validator_(validator) { validator.loc_.push_back(std::move(step)); }
    At(const At&) = delete;
    At& operator=(const At&) = delete;
    ~At() { validator_.loc_.erase(validator_.loc_.size() - 1); }

   private:
    Validator& validator_;
  };

  std::nullopt_t fail(std::string_view type, std::string message, const Json& input, Json context = nullptr);

  std::optional<Json> string(const Json& value);
  std::optional<Json> strings(const Json& value);
  std::optional<Json> dictionary(const Json& value);
  // Of any size. From a flag, a float without a fraction, or a string such as " +1_024.0 ".
  std::optional<Json> integer(const Json& value);
  std::optional<Json> number(const Json& value);

  std::size_t failures() const { return failures_; }
  std::vector<FieldError>& errors() { return errors_; }

 private:
  Json loc_ = Json::array();
  std::vector<FieldError> errors_;
  std::size_t failures_ = 0;
};

}  // namespace kvroute
