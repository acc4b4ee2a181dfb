#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

Flow server_flow, pull_flow, split_flow;
Flow listing_flow;  // In the place of the first, for a list that has other tenants' things.

inline Flow& flow_for(LegKind kind, const Services& services) {
  switch (kind) {
    case LegKind::whole:
      return server_flow;
    case LegKind::proxied:
      return services.proxied_flow;
    case LegKind::pulled:
      return pull_flow;
    case LegKind::prefill:
    case LegKind::decode:
      return split_flow;
  }
  __builtin_unreachable();
}

}  // namespace kvroute
