#pragma once

#include <map>

#include "engine/plugin_host/strategy.hpp"
#include "fingerprint/compare.hpp"
#include "registry/nodes/kv_identity.hpp"

namespace kvroute {

struct GatePolicy {
  bool deny_unknown = false;
  std::vector<std::string> ignore;  // Compared paths, or whole sections, that the operator declares harmless.

  bool operator==(const GatePolicy&) const = default;
};

// Whether `ignored` is `path` or its section.
bool covers(std::string_view ignored, std::string_view path);

struct Ruling {
  Compatibility verdict = Compatibility::unknown;
  bool allowed = false;
  std::string reason;
  Comparison comparison;                 // Untouched by the policy.
  std::vector<std::string_view> fields;  // The compared paths that the verdict rests on.
};

// Decides whether KV made by one node may be read by another. It denies reuse, never service.
class Gate {
 public:
  // A node's id is for the log alone.
  struct Side {
    const KvIdentity& identity;
    std::string_view id;
  };

  Gate(GatePolicy policy, LogSink log) : policy_(std::move(policy)), log_(std::move(log)) {}

  // KV that is sound for a base model is garbage under an adapter. A worker that states its capabilities must list
  // the request's adapter there, or the comparison has said nothing about it. Null if that is no obstacle.
  static std::shared_ptr<const Ruling> adapter_objection(const KvIdentity& reader, std::string_view adapter);
  // Whether the reader's capabilities name this as their model.
  static bool is_model_of(const KvIdentity& reader, std::string_view name);

  // Computed once for each pair of fingerprints. Where KV is `at_stake` for the first time, a pair that is denied or
  // unknown is logged. The reference lasts until the next call.
  const std::shared_ptr<const Ruling>& rule(Side maker, Side reader, bool at_stake);

 private:
  struct Entry {
    std::shared_ptr<const Ruling> ruling;
    bool logged = false;
  };

  Ruling judge_pair(const KvIdentity& maker, const KvIdentity& reader) const;

  GatePolicy policy_;
  LogSink log_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Entry> rulings_;
};

}  // namespace kvroute
