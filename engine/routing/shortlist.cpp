#include "engine/routing/shortlist.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kHolders = 16;
constexpr std::size_t kByTurns = 40;
constexpr std::chrono::milliseconds kRosterLife(100);
constexpr std::size_t kMaxRosters = 1024;

void prefetch(const void* start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(start) + at);
}

}  // namespace

const Shortlist::Roster* Shortlist::roster_for(const Request& request, Time now) {
  if (request.stored_response || request.any_model || !request.adapter.empty() || !request.failed_workers.empty() ||
      request.required_labels != nullptr || request.subset != nullptr)
    return nullptr;
  const auto known = rosters_.find(request.model);
  if (known != rosters_.end() && now < known->second.until) return &known->second;
  std::vector<Worker*> workers;
  WorkerQuery query = request.worker_query();
  query.api = Api::other;  // The roster is for all of them.
  const Lookup lookup = registry_.candidates(query, now, workers);
  if (lookup.result != Lookup::Result::found) return nullptr;
  const auto length_of = [](const Worker* worker) { return worker->models.max_length(); };
  const auto [shortest, longest] = std::ranges::minmax(workers, {}, length_of);
  if (rosters_.size() == kMaxRosters) rosters_.clear();
  Roster& roster = rosters_[request.model] = {.until = now + kRosterLife,
                                              .fit = lookup.fit,
                                              .shortest = shortest,
                                              .lengths_differ = length_of(shortest) != length_of(longest)};
  for (Worker* worker : workers) {
    roster.present.set(worker->pool);
    if (worker->pool >= roster.by_pool.size()) roster.by_pool.resize(worker->pool + 1);
    roster.by_pool[worker->pool].push_back(worker);
  }
  make_room();
  return &roster;
}

void Shortlist::fleet_changed(bool is_large) {
  rosters_.clear();
  // Prompts may be noted before any roster is made: those of other routers.
  if (is_large && registry_.workers().all().size() > sized_for_ + sized_for_ / 8) make_room();
}

void Shortlist::make_room() {
  std::uint64_t tokens = 0;
  for (const Worker* worker : registry_.workers().all()) tokens += worker->cache_tokens();
  registry_.prefixes().recent_holders().make_room_for(tokens);
  sized_for_ = registry_.workers().all().size();
}

void Shortlist::pick(std::span<Worker* const> members, ModelFit fit, const Request& request, const BlockChain& prompt,
                     std::optional<std::uint32_t> awaited, Time now, std::vector<Worker*>& out) {
  out.clear();
  ++turn_;
  const auto is_left_out = [&, pool = members.front()->pool, api = request.worker_query().api](const Worker* worker) {
    if (worker->pool != pool || worker->lacks(api, now) || !worker->usable(now) ||
        !may_serve(*worker, request.model_request(), fit) || worker->spec->role == Role::prefill ||
        (request.needs_server && worker->spec->kind == WorkerKind::proxy))
      return true;
    if (worker->handle.slot >= picked_in_.size()) picked_in_.resize(worker->handle.slot + 1);
    return std::exchange(picked_in_[worker->handle.slot], turn_) == turn_;
  };
  slots_.clear();
  registry_.prefixes().recent_holders().find(prompt.blocks, prompt.block_tokens, kHolders, slots_);
  if (awaited) slots_.push_back(*awaited);
  slots_.insert(slots_.end(), changes_.last_freed.begin(), changes_.last_freed.end());
  for (const std::uint32_t slot : slots_) out.push_back(registry_.workers().at(slot));
  std::erase(out, nullptr);
  // Each turn's stretch starts at a place of its own, so that no pattern in the traffic can keep missing a worker.
  const std::size_t start = mix(0, turn_) % members.size();
  for (std::size_t i = 0; i < kByTurns; ++i) out.push_back(members[(start + i) % members.size()]);

  // Most have not been looked at for long, so all are asked for from memory before any is read.
  for (const Worker* worker : out)
    prefetch(worker, sizeof *worker - sizeof worker->transfers - sizeof worker->usage_audit);
  for (const Worker* worker : out) {
    prefetch(worker->spec.get(), sizeof(WorkerSpec));
    worker->models.prefetch();
  }
  for (const Worker* worker : out) registry_.prefixes().prefetch(prompt, *worker);
  std::erase_if(out, is_left_out);
}

}  // namespace kvroute
