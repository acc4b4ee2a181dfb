// What a node's KV cache depends on, and its fingerprint. docs/fingerprints.md states the rules.
#pragma once

#include <memory>

#include "base/json.hpp"

namespace kvroute {

class Validator;

// Valid by construction, and immutable.
class Capabilities {
 public:
  // Null if `document` is invalid; then `validator` has the errors.
  static std::shared_ptr<const Capabilities> read(const Json& document, Validator& validator);

  // With defaults filled in and nulls spelled out.
  const Json& spelled_out() const { return *spelled_out_; }
  const Json& canonical() const { return *canonical_; }
  // The bytes that are hashed.
  std::string canonical_text() const { return to_sorted_text(*canonical_); }
  // "sha256:" and 64 hex digits.
  const std::string& fingerprint() const { return fingerprint_; }
  bool names_model() const;

 private:
  std::shared_ptr<const Json> spelled_out_;
  std::shared_ptr<const Json> canonical_;
  std::string fingerprint_;
};

using CapabilitiesPtr = std::shared_ptr<const Capabilities>;

}  // namespace kvroute
