#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/control_plane/directory.hpp"

namespace kvroute {

// /debug/status, /debug/knowledge/peek and /admin/refresh_knowledge. It must outlive the control loop's thread.
struct KnowledgeRoutes {
  Dispatcher& router;
  Directory& directory;
  Refresher& refresher;
  const VectorStore& vectors;
  http::Client& client;
  io::BulkWork& bulk;
  Duration timeout;

  void add_to(ControlPlane& plane) const;
};

}  // namespace kvroute
