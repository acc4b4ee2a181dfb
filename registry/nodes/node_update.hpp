// All that the rest of the program may change about a node that is in the registry. Whoever learns something sends
// one of these, and never edits a Worker or a Kdn.
#pragma once

#include <variant>

#include "registry/events/tree_change.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {
namespace update {

struct Reachable {
  bool is_up;
  bool is_gone = false;  // Nothing listens on its port, so whatever comes to listen there has an empty cache.
  std::string problem;   // If it is not up.
};
// It has answered 429 to a request that another worker has served.
struct Busy {
  Duration pause;
};
// It has no route for this API.
struct LacksApi {
  Api api;
};
struct Asleep {
  bool is_asleep;
};
struct Paused {
  bool is_paused;
};
// Its server numbers its data-parallel ranks from 0, whichever of them it has.
struct LocalRank {};
struct Draining {
  bool is_draining;
};
// The worker has registered, so it has restarted, perhaps with other models.
struct Restarted {};
// The answer to /v1/models. It is dropped if the worker's spec has changed since it was asked.
struct Models {
  const WorkerSpec& asked;
  ModelList list;
  bool needs_key;
};
// How its engine was started.
struct Setup {
  CacheShape cache;
  bool stamps_from_body = false;
};
// It has an effect only if it shows a restart that was not known.
struct Metrics {
  const EngineMetrics& reading;
  std::uint64_t ended_before;  // Placements that had ended when the engine was asked. The reading may count any other.
  Time fresh_until;
};
// What has come of its KV events since the last such update.
struct Events {
  FeedStatus status;
  std::span<const TreeChange> changes;
};
// Its metrics or its slots are not those of the engine that was measured.
struct Replaced {};
// It is dropped if the epoch has ended since the engine was asked.
struct Traits {
  std::uint32_t epoch;
  std::shared_ptr<const EngineTraits> traits;
  bool has_moved = false;  // Its signature, from that of the same epoch.
};
// What the engine has said of its weights when it was `asked`. It has an effect if that ends the epoch.
struct WeightSigns {
  Time asked;
  std::optional<VersionPage> page;
  const EngineMetrics* metrics = nullptr;
  bool is_periodic = false;
  bool is_silent = false;  // It has not answered, as one may not that is being updated.
};
// It has aborted a request, as an engine does that is paused for new weights.
struct Aborted {};
// A client's request got no reply from this address.
struct CallFailed {
  const Url& url;
  bool is_unreachable;
  bool may_have_restarted;
  std::string_view problem;
};
struct KvLoadEnded {
  bool was_silent;
};
template <class Load>
struct Heartbeat {
  Load load;
  Time expires_at;
  bool is_contradicted;
  bool is_sign_of_life;
};

// A refresh of the KDN at `url` has ended. A null index means that it failed.
struct Refreshed {
  const Url& url;
  std::shared_ptr<const KnowledgeIndex> index;
};
// It was registered before the router's restart, and its next heartbeat is due by then.
struct Awaited {
  Time until;
};
struct TextFetched {
  bool has_failed;  // Through the KDN's fault.
  bool was_silent;
};

}  // namespace update

using WorkerUpdate =
    std::variant<update::Reachable, update::Busy, update::LacksApi, update::Asleep, update::Paused, update::LocalRank,
                 update::Draining, update::Restarted, update::Models, update::Setup, update::Metrics, update::Events,
                 update::Replaced, update::Traits, update::WeightSigns, update::Aborted, update::CallFailed,
                 update::KvLoadEnded, update::Heartbeat<WorkerLoad>>;
using KdnUpdate = std::variant<update::Reachable, update::Refreshed, update::Awaited, update::TextFetched,
                               update::Heartbeat<KdnLoad>>;

class PrefixIndex;

enum class UpdateEffect {
  none,
  changed,   // What the update is about has flipped, which its sender may want to log.
  rejoined,  // The same, and the worker starts afresh: with a clean record, and slowly.
};

// What an update replaces is left in `change`, so that the sender frees it outside any lock.
UpdateEffect apply_update(Worker& worker, WorkerUpdate& change, PrefixIndex& prefixes, const HealthPolicy& policy,
                          Time now);
void apply_update(Kdn& kdn, KdnUpdate& change, Time now);

}  // namespace kvroute
