#pragma once

#include <map>

#include "engine/gate/kv_grant.hpp"
#include "engine/gate/worker_gate.hpp"
#include "engine/plugin_host/strategy.hpp"

namespace kvroute {

// Requests whose client wanted stored KV that the chosen KDN had, by what the gate said.
struct GateCounts {
  std::uint64_t compatible = 0;
  std::uint64_t allowed_unknown = 0;
  std::uint64_t denied = 0;
  std::map<std::string_view, std::uint64_t> denied_by_field;  // A compared path, or "other".
};

// Decides whether KV that a KDN stores may be read by a worker, and holds the gate between workers. It denies reuse,
// never service.
class Gate {
 public:
  // A node's id is for the log alone.
  struct Side {
    const KvIdentity& identity;
    std::string_view id;
  };

  // May `reader` load the KV that `store` has for the request's knowledge?
  struct Question {
    const Request& request;
    const Kdn& store;
    std::span<const KnowledgeItem* const> items;  // One per id; null where the KDN lacks it.
    const Worker& reader;
  };
  struct Answer {
    std::shared_ptr<const Ruling> ruling;  // The worst.
    std::uint64_t kv_length = 0;           // What may be reused.
    bool has_kv = false;
  };

  Gate(GatePolicy policy, LogSink log) : policy_(std::move(policy)), log_(std::move(log)) {}
  void set_policy(const GatePolicy& policy);

  // From the host's own records, never from anything that a plugin could have written to.
  Answer assess(const Question& question);
  // Nothing if no KV may be loaded.
  std::optional<KvGrant> grant(const Question& question);
  // For a request that wants KV, and has been placed.
  void count(const Question& question);
  const GateCounts& counts() const { return counts_; }

  WorkerGate& between_workers() { return between_workers_; }
  const WorkerGate& between_workers() const { return between_workers_; }

  // Whether the worker may write the rest of the reply that the request continues: its model and tokenizer are the
  // same.
  bool may_continue(const Request& request, const Worker& worker) const;

  // Computed once for each pair of fingerprints. Where KV is `at_stake` for the first time, a pair that is denied or
  // unknown is logged. The reference lasts until the next call.
  const std::shared_ptr<const Ruling>& rule(Side maker, Side reader, bool at_stake);

 private:
  struct Entry {
    std::shared_ptr<const Ruling> ruling;
    bool logged = false;
  };

  Ruling judge_pair(const KvIdentity& maker, const KvIdentity& reader) const;
  std::shared_ptr<const Ruling> rule_for(const Question& question, const KvIdentity& origin, bool at_stake);

  GatePolicy policy_;
  LogSink log_;
  WorkerGate between_workers_{policy_, log_};
  GateCounts counts_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Entry> rulings_;
};

}  // namespace kvroute
