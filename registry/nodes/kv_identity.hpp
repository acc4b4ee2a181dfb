#pragma once

#include "base/hash.hpp"
#include "fingerprint/capabilities.hpp"

namespace kvroute {

// What is known of the conditions under which a node makes or reads KV cache: nothing, a bare hash, or capabilities.
class KvIdentity {
 public:
  KvIdentity() = default;
  explicit KvIdentity(CapabilitiesPtr capabilities) : capabilities_(std::move(capabilities)) {
    if (!capabilities_) return;
    fingerprint_ = capabilities_->fingerprint();
    key_ = hash64(fingerprint_, 1);
  }
  explicit KvIdentity(std::string fingerprint) : fingerprint_(std::move(fingerprint)), key_(hash64(fingerprint_, 2)) {}

  // Of a node whose heartbeat contradicts what it registered.
  static const KvIdentity& contradicted() {
    static const KvIdentity identity(std::string("contradicted"));
    return identity;
  }

  bool known() const { return key_ != 0; }
  const CapabilitiesPtr& capabilities() const { return capabilities_; }
  const std::string& fingerprint() const { return fingerprint_; }
  // Equal for identities that the gate cannot tell apart.
  std::uint64_t key() const { return key_; }

 private:
  CapabilitiesPtr capabilities_;
  std::string fingerprint_;
  std::uint64_t key_ = 0;
};

}  // namespace kvroute
