#pragma once

#include "engine/http/client.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

struct TraitsOrder {
  std::shared_ptr<const WorkerSpec> worker;
  std::string model;  // Empty for the first that it lists.
  bool wants_weights;
  bool is_first_try;
  bool is_known;     // It has been measured since it started.
  Duration timeout;  // Of each call that needs no generation.
};

// Learns all that the gate between workers asks of one. The text says why that is not possible now.
io::Task<std::variant<EngineTraits, std::string>> probe_traits(http::Client& client, TraitsOrder order,
                                                               io::Cancel& cancel);

}  // namespace kvroute
