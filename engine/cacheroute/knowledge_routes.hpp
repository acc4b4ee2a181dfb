#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/knowledge/refresher.hpp"
#include "engine/membership/registrations.hpp"

namespace kvroute {

// /debug/status, /debug/knowledge/peek and /admin/refresh_knowledge.
struct KnowledgeRoutes {
  Dispatcher& dispatcher;
  Registrations& registrations;
  Refresher& refresher;
  const VectorStore& vectors;
  http::Client& client;
  io::BulkWork& bulk;
  Duration timeout;

  void add_to(ControlPlane& plane) const;
};

}  // namespace kvroute
