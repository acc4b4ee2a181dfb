#pragma once

#include "engine/pipeline/next_step.hpp"
#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Runs the plans that begin with one kind of leg. A flow sets the result of each leg that it has run, and either
// commits a reply to the sink or leaves a fallback there. Flows have no state, and know nothing of each other.
class Flow {
 public:
  virtual ~Flow() = default;
  virtual io::Task<Next> run(Transaction& txn, ReservedPlan& legs, ReplySink& sink) const = 0;
};

const Flow& server_flow();
const Flow& pull_flow();
const Flow& split_flow();
const Flow& listing_flow();  // In the place of the first, for a list that has other tenants' things.

inline const Flow& flow_for(LegKind kind, const Services& services) {
  switch (kind) {
    case LegKind::whole:
      return server_flow();
    case LegKind::proxied:
      return services.proxied_flow;
    case LegKind::pulled:
      return pull_flow();
    case LegKind::prefill:
    case LegKind::decode:
      return split_flow();
  }
  __builtin_unreachable();
}

}  // namespace kvroute
