#pragma once

#include <unordered_map>
#include <unordered_set>

#include "engine/gate/ruling.hpp"
#include "engine/gate/transfer_grant.hpp"
#include "engine/plugin_host/strategy.hpp"
#include "engine/request/request.hpp"

namespace kvroute {

// Decides whether one worker may take KV from another, by what each was declared to be, what its engine states, and its
// weights signature.
class WorkerGate {
 public:
  struct Side {
    const KvIdentity& identity;
    const EngineTraits* traits;
  };
  struct Question {
    TransferKind kind;
    const Request& request;
    const Worker& source;
    const Worker& reader;
  };

  WorkerGate(GatePolicy policy, LogSink log) : policy_(std::move(policy)), log_(std::move(log)) {}
  void set_policy(const GatePolicy& policy);

  // The first denial of each reader, as it is now, is logged. The reference lasts until the next call.
  const Ruling& assess(const Question& question);
  std::optional<TransferGrant> grant(const Question& question);
  // For any request for their base model.
  Ruling judge(TransferKind kind, Connector connector, Side source, Side reader) const;

  // Requests whose worker was denied KV that another had for it, by field.
  void count_denial(const Ruling& ruling);
  const std::map<std::string_view, std::uint64_t>& denials() const { return denials_; }

 private:
  const Ruling& rule(const Question& question);

  GatePolicy policy_;
  LogSink log_;
  std::unordered_map<std::uint64_t, Ruling> rulings_;
  std::unordered_set<std::uint64_t> logged_;
  std::map<std::string_view, std::uint64_t> denials_;
};

}  // namespace kvroute
