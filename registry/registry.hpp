#pragma once

#include <bitset>
#include <span>
#include <string_view>
#include <vector>

#include "base/recent_map.hpp"
#include "registry/estimates/eviction_harm.hpp"
#include "registry/estimates/pace.hpp"
#include "registry/estimates/reply_lengths.hpp"
#include "registry/estimates/returns.hpp"
#include "registry/estimates/token_sizes.hpp"
#include "registry/nodes/node_table.hpp"
#include "registry/nodes/nodes.hpp"
#include "registry/prefix/prefix_index.hpp"

namespace kvroute {

// Which worker stores each response of /v1/responses, by a hash of its id. Only that worker can continue it.
using ResponseOwners = RecentMap<WorkerHandle, 100'000>;
// The files, jobs and streams that tenants have left on workers, by a hash of the tenant and the id. A tenant may ask
// only about what is here. A worker is known by its id, since it may keep them while it is out of the fleet.
using StoredObjects = RecentMap<std::string, 100'000>;

// Which workers a request may go to.
struct WorkerQuery {
  ModelRequest model;
  bool any_model = false;  // The request is about none, so every worker will do.
  bool may_guess = true;   // Whether to try an unlisted name as an adapter that a worker loads on demand.
  std::span<const WorkerHandle> avoid;
  std::optional<std::uint64_t> stored_response;  // The hash of the id of one that the request needs.
  const Labels* labels = nullptr;                // That a worker must have.
  Api api = Api::other;                          // Workers that are known to lack it are the very last resort,
  bool needs_api = false;                        // or none.
  bool keeps_last_resorts = false;               // Workers that are up but passed over stay beside the better ones.
  const Endpoints* subset = nullptr;             // If not null, no other server may get it.
};

struct Lookup {
  enum class Result {
    found,
    no_worker,  // The model is known, or may be, and no live worker has it.
    unknown_model,
    ambiguous,  // The request names no model, and the fleet has several.
  };
  Result result;
  ModelFit fit = ModelFit::none;  // Of those found, unless their lists are unknown.
};

// What has been learned of a worker, and is worth keeping over a restart of the router.
struct Learned {
  CostModel costs;
  double cache_factor = 1;
  std::map<std::string, double> bytes_per_token;  // By model.
};

// What one model's requests have shown of one pool's workers.
struct ModelEstimates {
  Returns returns;
  EvictionHarm eviction_harm;
  ThroughputCurve first_tokens;  // Against the streams that wait for theirs.
  ThroughputCurve replies;       // Against the requests in flight.
  Pace pace;
  ReplyLengths reply_lengths;
  bool is_overloaded = false;
};

// The fleet. It does no I/O, reads no clock and takes no lock.
class Registry {
 public:
  // Adds a node, or gives the one with this id its new spec.
  Worker& put(WorkerSpec spec);
  Kdn& put(KdnSpec spec);
  // The worker's models stay known for a day, so that their clients are told to try again.
  void remove(Worker& worker, Time now);
  void remove(Kdn& kdn, Time /*now*/) { kdns_.remove(kdn); }

  Learned learned(const Worker& worker) const;
  void restore(Worker& worker, const Learned& learned);

  TokenSizes& token_sizes() { return token_sizes_; }
  const TokenSizes& token_sizes() const { return token_sizes_; }
  PrefixIndex& prefixes() { return prefixes_; }
  const PrefixIndex& prefixes() const { return prefixes_; }
  // By Worker::pool and a base model's name. An entry lives as long as the registry.
  using EstimatesByModel = std::map<std::string, ModelEstimates, std::less<>>;
  const EstimatesByModel& estimates(std::uint32_t pool) const { return estimates_.at(pool); }
  // A worker whose models are unknown takes any name that a client sends, so those all count as one.
  ModelEstimates& estimates(const Worker& worker, ModelRequest model);
  // The pool with this number has gone, and another may get the number.
  void forget_pool(std::uint32_t pool);
  // The workers that have a connector.
  std::span<Worker* const> kv_movers() const { return kv_movers_; }
  // Those of them that can give KV and are no candidates, since they drain or only prefill; and the pools in which
  // some write replies.
  struct OtherSources {
    std::vector<Worker*> workers;
    std::bitset<kMaxPools> decoding_pools;
  };
  const OtherSources& other_sources() const;
  // Call it when a worker's pool changes, or it begins or ceases to drain.
  void roles_changed() { other_sources_.reset(); }
  // The time that a token's KV takes to reach this worker; nothing until it has been learned. The first few transfers
  // in a pool speak for all of its workers.
  std::optional<double> link_token_s(const Worker& reader, Time now) const;
  void note_link_speed(Worker& reader, double token_s, Time now);
  StoredObjects& objects() { return objects_; }
  const StoredObjects& objects() const { return objects_; }
  ResponseOwners& responses() { return responses_; }
  const ResponseOwners& responses() const { return responses_; }

  const NodeTable<Worker>& workers() const { return workers_; }
  const NodeTable<Kdn>& kdns() const { return kdns_; }

  // What the request's model means on the workers that it fits best.
  ModelMatch resolve(ModelRequest model) const;
  // Equal for requests that can share a cache, however they spell their model and adapter.
  std::uint64_t cache_key(ModelRequest model) const;

  // Fills `out` with the live, awake and undrained workers that fit the model best. Unhealthy and ejected ones stand in
  // when no other is left, since a request that might work is better than one that is refused. So do prefill workers. A
  // stored response's worker is the only candidate, even while it drains.
  Lookup candidates(const WorkerQuery& query, Time now, std::vector<Worker*>& out) const;

  // One entry for each of `workers`: 1 for those in the best state among them, and else 0.
  static std::vector<std::uint8_t> best_among(std::span<Worker* const> workers, const WorkerQuery& query, Time now);

  // The KDNs that a tenant may use. One that is kept from it is so under whichever id its address is known.
  void kdns_for(std::string_view tenant, std::vector<Kdn*>& out) const;
  // The models of the live workers, once each.
  std::vector<const Model*> models(Time now) const;
  // The names of the first few thousand, for an error to offer.
  const std::vector<std::string>& model_names(Time now) const { return offer(now).names; }
  // Whether a worker that is in this state and has these labels lists the model.
  using Condition = bool (Worker::*)(Time) const;
  bool has_worker_for(std::string_view model, const Labels* labels, Condition state, Time now) const;
  // Whether a request could be served now.
  bool ready(Time now) const;

 private:
  struct DepartedModel {
    Time known_until;
    bool is_adapter;
  };

  // Kept until a list changes, since the workers of a fleet may each list thousands of adapters.
  struct Offer {
    std::uint64_t lists = 0;  // A hash of them.
    std::vector<std::string> names;
    bool has_several_models = false;
  };

  const Offer& offer(Time now) const;
  void collect(const WorkerQuery& query, ModelFit fit, Time now, std::vector<Worker*>& out) const;

  NodeTable<Worker> workers_;
  NodeTable<Kdn> kdns_;
  PrefixIndex prefixes_;
  TokenSizes token_sizes_;
  ResponseOwners responses_;
  StoredObjects objects_;
  std::array<EstimatesByModel, kMaxPools> estimates_;
  std::vector<Worker*> kv_movers_;
  mutable std::optional<OtherSources> other_sources_;
  mutable Offer offer_;
  std::map<std::uint32_t, LinkSpeed> links_;  // By pool.
  std::map<std::string, DepartedModel, std::less<>> departed_;
};

// Whether the model fits the worker this well, or may.
inline bool may_serve(const Worker& worker, ModelRequest model, ModelFit fit) {
  return worker.models.empty() || worker.models.match(model).fit >= fit;
}

}  // namespace kvroute
