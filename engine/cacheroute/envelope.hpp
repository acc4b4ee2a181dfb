// What a CacheRoute Proxy takes in place of the client's request.
#pragma once

#include "engine/config/config.hpp"
#include "engine/gate/kv_grant.hpp"
#include "engine/protocol/plain_request.hpp"

namespace kvroute {

struct Envelope {
  std::uint64_t serial = 0;  // Counts requests from 1.
  const Request& request;
  const PlainRequest& plain;
  const WorkerSpec& proxy;
  std::string_view client_address;
  std::string_view client_path;

  std::string prompt;
  const KdnSpec* kdn = nullptr;
  const KvGrant* grant = nullptr;  // One that allows ids. Without it, the envelope names no knowledge.
  bool prefers_kv = false;
  bool inject = false;

  std::uint64_t knowledge_length = 0;
  std::size_t top_k = 1;

  // With no KDN named, the gate has nothing to rule on.
  bool as_kv() const { return prefers_kv && (grant != nullptr || kdn == nullptr); }
  std::string_view route() const { return plain.is_chat ? "/v1/chat/completions" : "/v1/completions"; }
  std::string body() const;
  std::string headers(const ProxyConfig& config) const;
};

}  // namespace kvroute
