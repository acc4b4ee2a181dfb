#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "registry/node_table.hpp"
#include "registry/prefix_index.hpp"

namespace kvroute {

enum class ModelMatch {
  found,
  no_worker,  // The model is known, or may be, and no live worker has it.
  unknown,
  ambiguous,  // The request names none, and the fleet has several.
};

// A requested model, taken apart.
struct ModelName {
  std::string_view base;
  std::string_view adapter;
};

// The fleet. It does no I/O, reads no clock and takes no lock.
class Registry {
 public:
  // Adds a node, or gives the one with this id its new spec.
  Worker& put(WorkerSpec spec);
  Kdn& put(KdnSpec spec);
  void remove(Worker& worker);
  void remove(Kdn& kdn) { kdns_.remove(kdn); }

  TokenSizes& token_sizes() { return token_sizes_; }
  const TokenSizes& token_sizes() const { return token_sizes_; }
  PrefixIndex& prefixes() { return prefixes_; }
  const PrefixIndex& prefixes() const { return prefixes_; }

  const NodeTable<Worker>& workers() const { return workers_; }
  const NodeTable<Kdn>& kdns() const { return kdns_; }

  // Fills `out` with the live, undrained workers that may serve `model`, less those in `avoid`. Unhealthy and ejected
  // ones stand in when no other is left, since a request that might work is better than one that is refused.
  ModelMatch candidates(std::string_view model, std::span<const WorkerHandle> avoid, Time now,
                        std::vector<Worker*>& out) const;

  // The models of the live workers, once each.
  std::vector<const Model*> models(Time now) const;
  // Whether a request could be served now.
  bool ready(Time now) const;

 private:
  NodeTable<Worker> workers_;
  NodeTable<Kdn> kdns_;
  PrefixIndex prefixes_;
  TokenSizes token_sizes_;
};

// Whether the worker lists the model, or may have it.
bool may_serve(const Worker& worker, std::string_view model);
// An adapter is a model that `worker` lists with a parent, or is written base:adapter.
ModelName model_name(const Worker& worker, std::string_view model);

}  // namespace kvroute
