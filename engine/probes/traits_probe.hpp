#pragma once

#include "engine/http/client.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

struct TraitsOrder {
  enum class Extent {
    all,
    adapters,    // Only those that `epoch.traits` lack.
    spot_check,  // One prompt, for the model and each adapter in use; and all, if an answer has changed.
  };
  struct Adapter {
    std::string id, root;
    std::string name;  // In a request.
    bool is_resident = false;
  };

  std::shared_ptr<const WorkerSpec> worker;
  Extent extent = Extent::all;
  std::size_t prompt = 0;  // Of a spot check.
  std::string model;       // Empty for the first that it lists.
  std::vector<Adapter> adapters;
  WeightsEpoch epoch;  // As it was when the order was given.
  bool wants_weights = false;
  bool is_first_try = false;
  Duration timeout{};  // Of each call that needs no generation.
};

// The adapters of a worker that are worth measuring. To measure one, the engine must load it.
std::vector<TraitsOrder::Adapter> adapters_to_weigh(const Worker& worker);
// Whether the traits have these adapters, from the same paths, and no other.
bool has_just(const EngineTraits& traits, const std::vector<TraitsOrder::Adapter>& adapters);

struct Measurement {
  std::optional<EngineTraits> traits;  // Nothing after a problem, or a spot check that has found no change.
  bool has_moved = false;              // The signature, within one epoch.
  std::string problem;
};

// Learns all that the gate between workers asks of one.
io::Task<Measurement> probe_traits(http::Client& client, const TraitsOrder& order, io::Cancel& cancel);

}  // namespace kvroute
