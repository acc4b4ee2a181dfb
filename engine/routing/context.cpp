#include "engine/routing/context.hpp"

#include <cmath>
#include <tuple>
#include <utility>

#include "kvroute/conversation.h"
#include "kvroute/evidence.h"

namespace kvroute {
namespace {

Context& self(kvr_context* context) { return *static_cast<Context*>(context); }
kvr_str str(std::string_view text) { return {text.data(), text.size()}; }
std::string_view view(kvr_str text) { return {text.data, text.size}; }

Link link_between(const Kdn& kdn, const Worker& worker) {
  const Links& links = worker.spec->links;
  auto found = links.find(kdn.spec->id);
  if (found == links.end()) found = links.find(kdn.address);
  return found == links.end() ? Link{} : found->second;
}

// The index below `count` with the lowest rank; among equals, the first from `turn` on.
template <class Rank>
std::uint32_t lowest(std::uint32_t count, std::uint64_t turn, Rank rank) {
  std::uint32_t best = KVR_NONE;
  for (std::uint32_t step = 0; step < count; ++step) {
    const auto index = static_cast<std::uint32_t>((turn + step) % count);
    if (best == KVR_NONE || rank(index) < rank(best)) best = index;
  }
  return best;
}

template <class View>
void point_at(const std::vector<View>& views, std::vector<const View*>& pointers) {
  if (pointers.size() == views.size() && (views.empty() || pointers.front() == views.data())) return;
  pointers.clear();
  for (const View& each : views) pointers.push_back(&each);
}

}  // namespace

kvr_host Context::queries() {
  kvr_host host{};
  host.request = [](kvr_context* context) noexcept { return self(context).request_view(); };
  host.header = [](kvr_context* context, kvr_str name) noexcept {
    const auto& header = self(context).request_->header;
    const std::optional<std::string_view> value = header ? header(view(name)) : std::nullopt;
    return value ? str(*value) : kvr_str{};
  };
  host.label = [](kvr_context* context, std::uint32_t worker, kvr_str name) noexcept {
    const std::span<Worker* const> workers = self(context).workers_;
    return worker < workers.size() ? self(context).labels_.of(view(name), workers)[worker] : kvr_str{};
  };
  host.labels = [](kvr_context* context, kvr_str name) noexcept {
    return self(context).labels_.of(view(name), self(context).workers_);
  };
  host.knowledge = [](kvr_context* context) noexcept { return &self(context).knowledge_.knowledge(); };
  host.coverage = [](kvr_context* context) noexcept { return &self(context).knowledge_.coverage(); };
  host.pairs = [](kvr_context* context, std::uint32_t kdn) noexcept { return self(context).pairs(kdn); };
  host.blocks = [](kvr_context* context) noexcept { return self(context).blocks(); };
  host.prefix = [](kvr_context* context) noexcept { return self(context).prefix(); };
  host.eviction = [](kvr_context* context, std::uint32_t worker) noexcept { return self(context).eviction(worker); };
  host.return_chance = [](kvr_context* context, std::uint32_t ending, double idle_s, double within_s) noexcept {
    return self(context).return_chance(ending, idle_s, within_s);
  };
  host.sources = [](kvr_context* context) noexcept { return &self(context).sources_.view(); };
  host.transfer = [](kvr_context* context, std::uint32_t kind, std::uint32_t source, std::uint32_t worker) noexcept {
    return self(context).transfer(kind, source, worker);
  };
  host.scores = [](kvr_context* context) noexcept {
    self(context).scores_.resize(self(context).workers_.size(), NAN);
    return self(context).scores_.data();
  };
  host.extension = [](kvr_str name) noexcept -> const void* {
    static constexpr kvr_evidence kEvidence{
        .struct_size = sizeof(kvr_evidence),
        .evictions_hurt =
            [](kvr_context* context) noexcept { return self(context).estimates().eviction_harm.is_seen() ? 1U : 0U; },
        .saturated_at =
            [](kvr_context* context) noexcept { return self(context).estimates().replies.slots().value_or(0); }};
    static constexpr kvr_costs kCosts{
        .struct_size = sizeof(kvr_costs),
        .curve = [](kvr_context* context, std::uint32_t worker) noexcept { return self(context).curve(worker); },
        .reply_tokens = [](kvr_context* context) noexcept { return self(context).reply_tokens(); }};
    static constexpr kvr_conversation kConversation{
        .struct_size = sizeof(kvr_conversation),
        .has_reply = [](kvr_context* context) noexcept { return self(context).request().prompt.has_reply ? 1U : 0U; }};
    if (view(name) == KVR_EXT_CONVERSATION) return &kConversation;
    if (view(name) == KVR_EXT_COSTS) return &kCosts;
    return view(name) == KVR_EXT_EVIDENCE ? &kEvidence : nullptr;
  };
  return host;
}

void Context::load(const Request& request, Registry& registry, std::span<Worker* const> workers,
                   std::uint64_t placements, Time now, Duration waited) {
  request_ = &request;
  waited_ = waited;
  standing_ = {waited};
  now_ = now;
  registry_ = &registry;
  estimates_ = workers.empty() ? &registry.estimates(Worker(), {})
                               : &registry.estimates(*workers.front(), request.model_request());
  has_prompt_ = false;
  request_view_.struct_size = 0;
  registry.kdns_for(request.tenant, open_kdns_);
  knowledge_.load(request.knowledge, open_kdns_, now);
  kdn_views_.clear();
  for (const Kdn* kdn : knowledge_.kdns()) {
    const KdnLoad& load = kdn->reported;
    kdn_views_.push_back({sizeof(kvr_kdn), load.overloaded ? 1U : 0U, node_view(*kdn), load.items,
                          load.pending_transfers, load.active_transfers, load.qps_1m, load.network_queue_ms});
  }
  point_at(kdn_views_, kdn_pointers_);
  candidates_ = {.struct_size = sizeof candidates_,
                 .kdn_count = static_cast<std::uint32_t>(kdn_views_.size()),
                 .kdns = kdn_pointers_.data(),
                 .placements = placements};
  if (pairs_.size() < kdn_views_.size()) pairs_.resize(kdn_views_.size());
  set_workers(workers);
}

void Context::set_workers(std::span<Worker* const> workers) {
  worker_views_.resize(workers.size());
  for (std::size_t i = 0; i < workers.size(); ++i) worker_views_[i] = view_of(*workers[i]);
  sources_.allow_all();
  show_workers(workers);
}

void Context::narrow(std::vector<Worker*>& workers, std::span<const std::uint8_t> keep) {
  std::size_t kept = std::ranges::find(keep, 0) - keep.begin();
  if (kept == keep.size()) return;
  for (std::size_t i = kept; i < keep.size(); ++i) {
    if (keep[i] == 0) continue;
    workers[kept] = workers[i];
    worker_views_[kept++] = worker_views_[i];
  }
  workers.resize(kept);
  worker_views_.resize(kept);
  show_workers(workers);
}

void Context::add_delays(std::span<const double> delays_s) {
  for (std::size_t i = 0; i < delays_s.size(); ++i) worker_views_[i].added_s += delays_s[i];
  sources_.reset();
}

void Context::show_workers(std::span<Worker* const> workers) {
  workers_ = workers;
  labels_.reset();
  point_at(worker_views_, worker_pointers_);
  candidates_.worker_count = static_cast<std::uint32_t>(workers.size());
  candidates_.workers = worker_pointers_.data();
  prefix_view_.struct_size = 0;
  scores_.clear();
  has_fallen_back_ = false;
  sources_.reset();
  for (Pairs& each : pairs_) each.view.struct_size = 0;
}

std::optional<std::uint32_t> Context::busy_at(const Worker& worker) const {
  return estimates_->first_tokens.busy_at(worker.handle.slot, worker.is_said_to_queue());
}

kvr_worker Context::view_of(const Worker& worker) const {
  const PrefixIndex::Use use = registry_->prefixes().use(worker);
  const Backlog& backlog = worker.backlog;
  const Tentative tentative = tentative_of(worker);
  const ForeignLoad foreign = worker.foreign.at(now_);
  const CostModel costs = worker.costs();
  const double queued_s = backlog.all().seconds + tentative.all.seconds;
  const double done_s = backlog.done_s(now_);
  const auto context = static_cast<double>(worker.context_tokens + foreign.tokens);
  const std::uint32_t streams = backlog.streams().count + tentative.streams.count;
  const bool is_firm = streams != 0 && streams >= busy_at(worker).value_or(UINT32_MAX);
  // So much of it will be over by the time that another request has arrived there.
  const double firm_s =
      std::min(backlog.streams().seconds + tentative.streams.seconds, queued_s - done_s) - costs.lag_s;
  return {
      .struct_size = sizeof(kvr_worker),
      .inflight = worker.inflight(now_) + tentative.all.count,
      .node = node_view(worker),
      .capacity = worker.capacity(),
      .loads_kv = worker.loads_kv(now_) ? 1U : 0U,
      .qps_1m = worker.reported.qps_1m,
      .gpu_util = worker.reported.gpu_util,
      .waiting = backlog.all().count + tentative.all.count,
      .active_blocks = use.active_blocks,
      .active_tokens = use.active_tokens,
      .cache_tokens = worker.cache_tokens(),
      .queued_tokens = backlog.all().tokens + tentative.all.tokens,
      .queued_s = queued_s,
      .backlog_s = queued_s - done_s,
      .firm_tokens = is_firm ? backlog.streams().tokens + tentative.streams.tokens : 0,
      .firm_s = is_firm ? std::max(firm_s, 0.0) : 0,
      .overdue_s = backlog.overdue_s(now_),
      .foreign_tokens = foreign.tokens,
      .foreign_waiting = foreign.waiting,
      .chunk_tokens = costs.chunk_tokens,
      .slowness = std::max(costs.token_s / CostModel().token_s, 1e-3),
      .step_s = worker.step_s(worker.inflight(now_), context),
      .idle_step_s = costs.step_s,
      .batch_limit = worker.batch_limit(),
      .role = worker.spec->needs_prefill_leg() ? KVR_ROLE_DECODE_ONLY : static_cast<std::uint32_t>(worker.spec->role)};
}

const kvr_request* Context::request_view() {
  if (request_view_.struct_size != 0) return &request_view_;
  const ModelMatch name = model();
  request_view_ = {
      .struct_size = sizeof request_view_,
      .streamed = request_->streamed ? 1U : 0U,
      .attempt = static_cast<std::uint32_t>(request_->failed_workers.size() + request_->failed_sources.size()),
      .max_tokens = request_->max_tokens,
      .model = name.base.empty() ? kvr_str{} : str(name.base),
      .adapter = str(name.adapter),
      .wants_kv = request_->wants_kv ? 1U : 0U,
      .prompt_tokens = prompt().chain().tokens,
      .session = request_->session.empty() ? kvr_str{} : str(request_->session),
      .waited_s = to_seconds(waited_),
      .tokens_per_unit = prompt().tokens_per_unit(),
      .tenant = request_->tenant.empty() ? kvr_str{} : str(request_->tenant),
      .priority = request_->priority,
      .first_try_s = to_seconds(standing_.since_first_try),
      .is_behind = standing_.is_behind ? 1U : 0U,
      .waits_for_room = standing_.waits ? 1U : 0U,
      .long_conversations = estimates_->returns.are_conversations_long() ? 1U : 0U};
  return &request_view_;
}

// Until a KDN is chosen, the knowledge is taken to come from the one with the most text, then the most KV.
const PromptView& Context::prompt() {
  if (std::exchange(has_prompt_, true)) return prompt_;
  const kvr_coverage& coverage = knowledge_.coverage();
  const std::uint32_t kdn =
      request_->knowledge.empty() ? KVR_NONE : lowest(candidates_.kdn_count, 0, [&](std::uint32_t k) {
        return std::pair(coverage.missing[k], -static_cast<std::int64_t>(coverage.kv_length[k]));
      });
  prompt_.load(request_->prompt, knowledge_.plan(kdn), bytes_per_token(), &registry_->prefixes().positions());
  return prompt_;
}

double Context::bytes_per_token() const {
  if (workers_.empty()) return bytes_per_token_.value_or(TokenSizes::kDefault);
  return bytes_per_token(*registry_, *workers_.front(), *request_);
}

double Context::bytes_per_token(const Registry& registry, const Worker& worker, const Request& request) const {
  if (bytes_per_token_) return *bytes_per_token_;
  const std::string_view model = worker.models.match(request.model_request()).canonical;
  return registry.token_sizes().learned(worker.pool, model).value_or(TokenSizes::kDefault);
}

const Worker& Context::prefiller(const kvr_decision& decision) {
  const std::optional<Sources::Move> move = sources_.named_by(decision);
  return move && move->kind == TransferKind::split ? sources_.worker(move->source) : *workers_[decision.worker];
}

Backlog::Sum Context::prefill_of(const kvr_decision& decision) {
  const std::uint32_t tokens = prompt().chain().tokens, uncached = tokens - prefix()->cached_tokens[decision.worker];
  const std::optional<Sources::Move> move = sources_.named_by(decision);
  if (!move) return {1, uncached, prefix()->prefill_s[decision.worker]};
  if (move->kind == TransferKind::pull) return {1, uncached - move->price.tokens, move->price.prefill_s};
  return {1, tokens - sources_.view().cached_tokens[move->source], sources_.view().prefill_s[move->source]};
}

const kvr_transfer* Context::transfer(std::uint32_t kind, std::uint32_t source, std::uint32_t worker) {
  if (kind > KVR_TRANSFER_PULL) return nullptr;
  const std::optional<Sources::Move> move = sources_.offer(static_cast<TransferKind>(kind), source, worker);
  return move ? &(transfer_view_ = move->price) : nullptr;
}

void Context::book_tentatively(const kvr_decision& decision) {
  const std::uint32_t slot = prefiller(decision).handle.slot;
  if (slot >= tentative_.size()) tentative_.resize(slot + 1);
  tentative_slots_.push_back(slot);
  const Backlog::Sum prefill = prefill_of(decision);
  const auto add = [&](Backlog::Sum& sum) {
    sum = {sum.count + 1, sum.tokens + prefill.tokens, sum.seconds + prefill.seconds};
  };
  add(tentative_[slot].all);
  if (request_->streamed) add(tentative_[slot].streams);
}

void Context::clear_tentative() {
  for (const std::uint32_t slot : tentative_slots_) tentative_[slot] = {};
  tentative_slots_.clear();
}

void Context::copy_tentative(const Context& other) {
  tentative_ = other.tentative_;
  tentative_slots_ = other.tentative_slots_;
}

Forecast Context::predict(const kvr_decision& decision) {
  const kvr_worker& worker = worker_views_[decision.worker];
  double first_s = first_token_s(decision.worker);
  if (const std::optional<Sources::Move> move = sources_.settle(decision)) {
    const kvr_sources& sources = sources_.view();
    double arrival_s = move->price.wait_s + move->price.seconds;
    if (move->kind == TransferKind::split)
      arrival_s += sources.workers[move->source]->backlog_s + sources.prefill_s[move->source];
    first_s = std::max(arrival_s, worker.backlog_s) + move->price.prefill_s;
  }
  return {first_s, first_s + reply_tokens() * worker.step_s};
}

const kvr_blocks* Context::blocks() {
  const BlockChain& chain = prompt().chain();
  blocks_view_ = {sizeof blocks_view_, static_cast<std::uint32_t>(chain.blocks.size()), chain.blocks.data(),
                  chain.block_tokens};
  return &blocks_view_;
}

const kvr_prefix* Context::prefix() {
  if (prefix_view_.struct_size != 0) return &prefix_view_;
  const BlockChain& chain = prompt().chain();
  const PrefixIndex& prefixes = registry_->prefixes();
  for (const Worker* worker : workers_) prefixes.prefetch(chain, *worker);
  const std::size_t count = workers_.size();
  for (std::vector<std::uint32_t>* each : {&cached_tokens_, &sharers_, &host_tokens_, &storage_tokens_})
    each->resize(count);
  is_exact_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const PrefixIndex::Hit hit = prefixes.hit(chain, *workers_[i]);
    cached_tokens_[i] = hit.tokens;
    sharers_[i] = hit.sharers;
    host_tokens_[i] = hit.offloaded.host;
    storage_tokens_[i] = hit.offloaded.storage;
    is_exact_[i] = hit.is_exact ? 1 : 0;
  }
  work_s_.resize(count);
  prefill_s_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const CostModel costs = workers_[i]->costs();
    const std::uint64_t beside = worker_views_[i].active_tokens + worker_views_[i].foreign_tokens;
    const double load_s = workers_[i]->load_costs.seconds({host_tokens_[i], storage_tokens_[i]});
    work_s_[i] = costs.work_s(cached_tokens_[i], chain.tokens) + load_s;
    prefill_s_[i] = costs.prefill_s(cached_tokens_[i], chain.tokens, static_cast<double>(beside)) + load_s;
  }
  adapter_resident_.assign(count, -1);
  if (const std::string_view adapter = model().adapter; !adapter.empty()) {
    for (std::size_t i = 0; i < count; ++i) adapter_resident_[i] = workers_[i]->adapters.contains(adapter) ? 1 : 0;
  }
  prefix_view_ = {.struct_size = sizeof prefix_view_,
                  .cached_tokens = cached_tokens_.data(),
                  .work_s = work_s_.data(),
                  .prefill_s = prefill_s_.data(),
                  .adapter_resident = adapter_resident_.data(),
                  .sharers = sharers_.data(),
                  .host_tokens = host_tokens_.data(),
                  .storage_tokens = storage_tokens_.data(),
                  .is_exact = is_exact_.data()};
  return &prefix_view_;
}

const kvr_curve* Context::curve(std::uint32_t index) {
  if (index >= workers_.size()) return nullptr;
  const Worker& worker = *workers_[index];
  const CostModel costs = worker.costs();
  curve_view_ = {sizeof curve_view_,
                 static_cast<std::uint32_t>(worker.confidence()),
                 costs.step_s,
                 costs.token_s,
                 costs.attention_s,
                 costs.decode_s,
                 costs.context_s,
                 costs.lag_s,
                 worker.prefill_share.value(estimates_->pace, now_),
                 worker.spec->hardware.kv_bytes_per_token};
  return &curve_view_;
}

double Context::reply_tokens() const {
  if (!request_->has_prefill) return 0;
  const double usual = estimates_->reply_lengths.of({request_->tenant, request_->api});
  return request_->max_tokens == 0 ? usual : std::min<double>(usual, request_->max_tokens);
}

const kvr_eviction* Context::eviction(std::uint32_t worker) {
  if (worker >= workers_.size()) return nullptr;
  const std::uint64_t tokens = prompt().chain().tokens - prefix()->cached_tokens[worker];
  const std::uint64_t short_tokens = registry_->prefixes().victims(
      tokens, host_tokens_[worker] + storage_tokens_[worker], *workers_[worker], victims_);
  victim_views_.clear();
  for (const auto& [size, use] : victims_) {
    victim_views_.push_back({static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(use.ending),
                             use.at == Time::min() ? HUGE_VAL : to_seconds(now_ - use.at)});
  }
  eviction_view_ = {sizeof eviction_view_, static_cast<std::uint32_t>(victim_views_.size()), victim_views_.data(),
                    short_tokens};
  return &eviction_view_;
}

double Context::return_chance(std::uint32_t ending, double idle_s, double within_s) const {
  if (!(idle_s >= 0 && within_s > 0)) return 0;
  return estimates_->returns.chance(
      ending <= KVR_ENDING_TOOL_CALL ? std::optional(static_cast<Ending>(ending)) : std::nullopt, idle_s, within_s);
}

const kvr_pairs* Context::pairs(std::uint32_t kdn) {
  if (kdn >= candidates_.kdn_count) return nullptr;
  Pairs& pairs = pairs_[kdn];
  if (pairs.view.struct_size != 0) return &pairs.view;
  pairs.bandwidth_mbps.clear();
  pairs.latency_ms.clear();
  pairs.verdict.clear();
  pairs.kv_length.clear();
  Gate::Answer answer;
  for (std::uint32_t i = 0; i < workers_.size(); ++i) {
    // Most fleets have one or two fingerprints.
    if (i == 0 || workers_[i]->identity().key() != workers_[i - 1]->identity().key()) answer = assess(kdn, i);
    pairs.verdict.push_back(static_cast<std::uint8_t>(answer.ruling->verdict));
    pairs.kv_length.push_back(answer.kv_length);
    const Link link = link_between(*knowledge_.kdns()[kdn], *workers_[i]);
    pairs.bandwidth_mbps.push_back(link.bandwidth_mbps);
    pairs.latency_ms.push_back(link.latency_ms);
  }
  pairs.view = {.struct_size = sizeof pairs.view,
                .bandwidth_mbps = pairs.bandwidth_mbps.data(),
                .latency_ms = pairs.latency_ms.data(),
                .verdict = pairs.verdict.data(),
                .kv_length = pairs.kv_length.data()};
  return &pairs.view;
}

double Context::score(std::uint32_t worker) {
  return has_scores() ? scores_[worker] : first_token_s(worker) + worker_views_[worker].added_s;
}

std::vector<Candidate> Context::leading(std::uint32_t chosen) {
  std::array<std::pair<double, std::uint32_t>, Candidate::kMost> best;
  best.fill({HUGE_VAL, KVR_NONE});
  best.front() = {-HUGE_VAL, chosen};
  for (std::uint32_t i = 0; i < workers_.size(); ++i) {
    std::pair next(score(i), i);
    if (i == chosen || !(next.first < best.back().first)) continue;
    for (auto& each : std::span(best).subspan(1)) {
      if (next.first < each.first) std::swap(next, each);
    }
  }
  std::vector<Candidate> leading;
  leading.reserve(best.size());
  for (const auto& [rank, i] : best) {
    if (i == KVR_NONE) break;
    leading.push_back({workers_[i]->spec, score(i), worker_views_[i].backlog_s, prefix()->prefill_s[i],
                       prefix()->cached_tokens[i], worker_views_[i].inflight});
  }
  return leading;
}

std::uint32_t Context::least_inflight() const {
  return lowest(candidates_.worker_count, candidates_.placements,
                [&](std::uint32_t i) { return worker_views_[i].inflight; });
}

std::uint32_t Context::best_kdn(std::uint32_t worker) {
  const kvr_coverage& coverage = knowledge_.coverage();
  return lowest(candidates_.kdn_count, candidates_.placements, [&](std::uint32_t k) {
    const std::uint64_t usable = coverage.kv_length[k] == 0 ? 0 : assess(k, worker).kv_length;
    return std::tuple(coverage.missing[k], -static_cast<std::int64_t>(usable), kdn_views_[k].overloaded);
  });
}

}  // namespace kvroute
