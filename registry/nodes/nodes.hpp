// What the router knows of each worker and KDN.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "base/url.hpp"
#include "registry/estimates/cache_correction.hpp"
#include "registry/estimates/cost_model.hpp"
#include "registry/estimates/pace.hpp"
#include "registry/estimates/reuse.hpp"
#include "registry/estimates/throughput_curve.hpp"
#include "registry/estimates/usage_audit.hpp"
#include "registry/estimates/work_meter.hpp"
#include "registry/events/kv_event.hpp"
#include "registry/knowledge/knowledge_index.hpp"
#include "registry/nodes/backlog.hpp"
#include "registry/nodes/engine_state.hpp"
#include "registry/nodes/hardware.hpp"
#include "registry/nodes/health.hpp"
#include "registry/nodes/kv_transfer.hpp"
#include "registry/nodes/models.hpp"
#include "registry/nodes/weights_epoch.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxNodeIdBytes = 256;
inline constexpr std::size_t kMaxWorkers = 16384;
inline constexpr std::size_t kMaxKdns = 1024;
inline constexpr std::size_t kMaxPools = 64;

// With cacheroute's default load window of 0.1, affinity can put a worker three requests ahead of the lightest.
inline constexpr std::uint32_t kDefaultCapacity = 32;
inline constexpr std::uint64_t kDefaultCacheTokens = 400'000;

// A node for as long as it stays. A slot is reused with a higher generation, so an old handle finds nothing.
template <class Node>
struct Handle {
  std::uint32_t slot = 0;
  std::uint32_t generation = 0;
  bool operator==(const Handle&) const = default;
};

enum class WorkerKind {
  configured,  // An OpenAI-compatible server that the operator named.
  instance,    // One that registered itself.
  proxy,       // A CacheRoute Proxy, which takes an envelope in place of the client's body.
};

struct Link {
  double bandwidth_mbps = std::numeric_limits<double>::quiet_NaN();
  double latency_ms = std::numeric_limits<double>::quiet_NaN();
};
// By the KDN's id, or by kdn://host:port.
using Links = std::map<std::string, Link, std::less<>>;

using Labels = std::map<std::string, std::string, std::less<>>;

// What a worker was declared to be. Immutable, so that a request can keep it without the lock.
struct WorkerSpec {
  std::string id;
  Url url;
  WorkerKind kind = WorkerKind::configured;
  std::vector<std::string> models;  // Empty to ask the worker.
  std::uint32_t capacity = 0;       // 0 if unstated.
  std::string api_key;
  Labels labels;
  Links links;
  KvIdentity identity;
  std::uint16_t control_port = 0;  // Where it is asked to load KV; 0 if it cannot be.
  std::uint64_t cache_tokens = 0;  // 0 if unstated.
  std::uint32_t block_tokens = 0;  // Its engine reuses whole blocks of this size; 0 if unstated.
  std::optional<CostModel> costs;
  Hardware hardware;
  std::string pool;           // Empty, or unknown, for the first.
  std::uint32_t dp_size = 1;  // Above 1, the server is split into a worker for each data-parallel rank.
  std::uint32_t dp_first_rank = 0;
  std::optional<std::uint32_t> rank;  // Of such a worker.
  std::uint32_t local_rank = 0;       // The same, counted from its server's first.
  std::uint32_t server_ranks = 1;     // One more than its server's last.
  bool wants_local_rank = false;      // Its server has refused the other. This alone is learned, and not declared.
  bool rank_in_body = false;          // As well as in the header.
  std::optional<EventSource> events;  // Nothing to ask the worker.
  bool wants_events = true;
  Role role = Role::both;
  KvTransfer transfer;
  bool pins_blocks = true;  // As engines do. The open-loop simulator's workers may evict what a request is using.

  // SGLang's prefill and decode servers refuse a request that is not split.
  bool serves_alone() const { return role == Role::both || transfer.connector != Connector::sglang; }
  bool needs_prefill_leg() const { return role == Role::decode && !serves_alone(); }
  // `wanted` may be null.
  bool has_labels(const Labels* wanted) const { return wanted == nullptr || std::ranges::includes(labels, *wanted); }
  std::uint32_t rank_for_header() const { return wants_local_rank ? local_rank : rank.value_or(0); }
  const std::string& transfer_host() const { return transfer.host.empty() ? url.host : transfer.host; }
};

struct WorkerLoad {
  std::int64_t inflight = 0;
  double qps_1m = 0;
  double gpu_util = 0;
};

struct Worker {
  using Spec = WorkerSpec;

  Handle<Worker> handle;
  std::shared_ptr<const WorkerSpec> spec;
  Time expires_at = kNever;
  bool healthy = true;  // By its health check, and by whether it can be reached.
  Time down_since;
  bool draining = false;   // It gets no new requests.
  bool asleep = false;     // Its engine passes health checks, and would leave a request hanging.
  bool paused = false;     // By a trainer. It is passed over, and nothing that it fails to answer counts against it.
  std::uint32_t pool = 0;  // The number of its pool, which that keeps for as long as its name stays.
  Health health;
  ModelList models;
  bool models_need_key = false;  // It refused to list them for us, but may for a client.
  std::uint8_t lacked_apis = 0;  // A bit for each Api that it has said it has no route for.
  Time lacks_apis_until;
  double counted_prompt_tokens = 0;  // By its engine since the last restart that we know of. Only another lowers it.
  WorkerLoad reported;
  std::uint32_t booked = 0;
  bool contradicted = false;       // Its heartbeat names another fingerprint than its spec has.
  std::uint32_t silent_loads = 0;  // Calls to load KV that got no answer, in a row.
  Time loads_paused_until;
  Backlog backlog;

  // What its engine reports, and what we have learned.
  std::uint64_t placements = 0;       // Like `booked`, with those of other routers.
  std::uint64_t peer_placements = 0;  // Those alone.
  std::uint64_t context_tokens = 0;   // The prompts in flight, summed: each is read in every step, shared or not.
  CacheShape reported_cache;
  bool stamps_from_body = false;  // So it takes an attempt id as the body's session_id.
  ForeignLoad foreign;
  BatchLimit seen_batch_limit;
  QueueLimit queue_limit;
  ResidentAdapters adapters;
  std::optional<LearnedCosts> learned_costs;
  CacheCorrection cache_correction;
  WorkMeter meter;
  RecentShare prefill_share;
  Unanswered first_tokens, replies;
  MissShare miss_share;
  ReplyReuse reply_reuse;
  LoadCosts load_costs{1, 1};
  FeedStatus feed;
  HitAudit hit_audit;
  // Last, since most decisions read none of them.
  WeightsEpoch epoch;
  TransferState transfers;
  UsageAudit usage_audit;
  // For the operator.
  std::string why_down, why_ejected;
  Time ejected_at, draining_since, asleep_since, paused_since;

  bool is_up(Time now) const { return healthy && !draining && !asleep && now <= expires_at; }
  bool lacks(Api api, Time now) const {
    return (lacked_apis >> static_cast<unsigned>(api) & 1U) != 0 && now < lacks_apis_until;
  }
  // It would serve a request, though it may be passed over for now.
  bool is_sound(Time now) const { return is_up(now) && health.is_trusted(now); }
  bool usable(Time now) const { return is_sound(now) && !paused && !health.is_backing_off(now); }
  // As its engine states it, with the host tier of its profile if the engine names none.
  CacheShape cache_shape() const {
    CacheShape shape = reported_cache;
    if (shape.host_tokens != 0 || spec->hardware.host_tokens == 0) return shape;
    shape.host_tokens = spec->hardware.host_tokens;
    if (shape.gpu_tokens == 0) shape.gpu_tokens = spec->cache_tokens;
    return shape;
  }
  // Of all its tiers, as is the next. The config may state the GPU's size, or already the whole.
  std::uint64_t stated_cache_tokens() const {
    const CacheShape shape = cache_shape();
    const std::uint64_t gpu = shape.gpu_tokens, told = spec->cache_tokens;
    if (told == 0) return gpu != 0 ? shape.tokens_with(gpu) : std::max(shape.host_tokens, kDefaultCacheTokens);
    return std::max(told, shape.tokens_with(gpu != 0 ? std::min(gpu, told) : told));
  }
  std::uint64_t cache_tokens() const {
    return std::max<std::uint64_t>(
        static_cast<std::uint64_t>(static_cast<double>(stated_cache_tokens()) * cache_correction.factor()), 1);
  }
  // What its running requests must fit into.
  std::uint64_t gpu_tokens() const {
    const std::uint64_t gpu = cache_shape().gpu_tokens;
    return gpu != 0 ? std::min(gpu, cache_tokens()) : cache_tokens();
  }
  // What holds until transfers and loads have been timed.
  double stated_link_token_s() const { return LinkSpeed::kDefaultTokenS * spec->hardware.kv_scale(); }
  LoadCosts stated_load_costs() const { return {spec->hardware.host_scale(), spec->hardware.kv_scale()}; }
  CostModel stated_costs() const { return spec->costs.value_or(CostModel()); }
  CostModel costs() const { return learned_costs ? learned_costs->costs : stated_costs(); }
  // A step with no prefill.
  double step_s(double requests, double prompt_tokens) const {
    return costs().decode_step_s(requests, prompt_tokens + meter.written_tokens());
  }
  Confidence confidence() const {
    if (learned_costs && learned_costs->is_borne_out) return Confidence::borne_out;
    return spec->costs ? Confidence::stated : Confidence::assumed;
  }
  bool has_known_costs() const { return confidence() != Confidence::assumed; }
  // Whether there is ground to think that it computes one prompt after the other, before that has been tried.
  bool is_said_to_queue() const { return spec->costs || (has_known_costs() && is_known(models.engine())); }
  // 0 if unknown.
  std::uint32_t block_tokens() const {
    return spec->block_tokens != 0 ? spec->block_tokens : reported_cache.block_tokens;
  }

  const KvIdentity& identity() const { return contradicted ? KvIdentity::contradicted() : spec->identity; }
  bool loads_kv(Time now) const {
    return spec->kind == WorkerKind::proxy || (spec->control_port != 0 && now >= loads_paused_until);
  }

  std::uint32_t inflight(Time now = kNever) const {
    return static_cast<std::uint32_t>(
        std::clamp<std::int64_t>(reported.inflight, booked + foreign.at(now).requests, INT32_MAX));
  }
  // 0 if unknown.
  std::uint32_t batch_limit() const {
    return spec->capacity != 0 && spec->kind != WorkerKind::proxy ? spec->capacity : seen_batch_limit.value();
  }
  std::uint32_t capacity() const {
    return spec->capacity == 0 && spec->kind != WorkerKind::proxy ? kDefaultCapacity : spec->capacity;
  }
};

// Nothing stands for all tenants.
using TenantNames = std::optional<std::vector<std::string>>;

struct KdnSpec {
  std::string id;
  Url url;
  KvIdentity identity;
  TenantNames tenants;  // That it is kept for.

  bool is_closed_to(std::string_view tenant) const { return tenants && std::ranges::count(*tenants, tenant) == 0; }
};

struct KdnLoad {
  std::int64_t items = 0;
  std::int64_t pending_transfers = 0;
  std::int64_t active_transfers = 0;
  double qps_1m = 0;
  double network_queue_ms = 0;
  bool overloaded = false;
};

struct Kdn {
  using Spec = KdnSpec;

  Handle<Kdn> handle;
  std::shared_ptr<const KdnSpec> spec;
  std::string address;  // kdn://host:port, the other key of a link.
  Time expires_at = kNever;
  KdnLoad reported;
  std::shared_ptr<const KnowledgeIndex> index = std::make_shared<KnowledgeIndex>();  // The last good one.
  bool indexed = false;                                                              // Some refresh has worked.
  Time indexed_at;                                                                   // When the last one did.
  bool stale = true;                // Its last refresh failed, or none has ended yet.
  bool reachable = true;            // False while it does not answer calls for text.
  std::uint32_t text_failures = 0;  // In a row.
  bool contradicted = false;
  Time awaited_until = Time::min();

  // Whether it has knowledge that the router has lost sight of through its own restart.
  bool is_awaited(Time now) const { return now < awaited_until && (now > expires_at || !indexed); }

  const KvIdentity& identity() const { return contradicted ? KvIdentity::contradicted() : spec->identity; }
  // Under what one of its items' KV was made. An item's hash stands for capabilities only if they are the KDN's own.
  const KvIdentity& origin_of(const KnowledgeItem& item) const {
    if (item.origin == 0 || contradicted) return identity();
    const KvIdentity& own = index->origin(item.origin);
    return own.fingerprint() == spec->identity.fingerprint() ? spec->identity : own;
  }
};

using WorkerHandle = Handle<Worker>;
using KdnHandle = Handle<Kdn>;

}  // namespace kvroute
