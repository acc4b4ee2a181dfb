// In the style of ThunderAgent, with the defaults of Dynamo's version. Each session counts against its worker's cache
// with its whole context. When a worker is nearly full, its smallest sessions are paused between turns, and a paused
// session waits until some worker has room, the smallest first. It needs a session header. O(sessions) per tick.
#define KVR_NEEDS_MINOR 1u

#include <algorithm>
#include <map>

#include "kvroute/strategy.hpp"

namespace {

class Pausing {
 public:
  void parameters(kvr::Parameters& p) {
    p.number("pause_at", pause_at_, 0, 100, "The share of a cache at which sessions are paused");
    p.number("pause_to", pause_to_, 0, 100, "The share down to which they are");
    p.number("resume_below", resume_below_, 0, 100, "The share within which a session must fit to be resumed");
    p.number("tick_s", tick_s_, 0.001, 1e6, "How often it looks");
    p.number("idle_s", idle_s_, 0, 1e9, "A session that has sent nothing for this long no longer counts");
    p.number("force_s", force_s_, 0, 1e9, "A session that has waited this long is resumed in any case");
  }

  void node_joined(std::uint32_t kind, const kvr_node& node) { used_.joined(kind, node); }

  kvr::Decision select(const kvr::Context& context) {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    if (context.now_s() >= next_tick_s_) tick(context);
    const kvr_request& request = context.request();
    if (request.session.size == 0)
      return kvr::place(context.lowest([&](std::uint32_t i) { return context.worker(i).inflight; }));
    if (const auto session = active_.find(key_of(request)); session != active_.end()) {
      for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
        if (context.worker(i).node.slot == session->second.worker.slot) return kvr::place(i);
      }
    }
    const auto fullness = [&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      return used_[worker] == 0 ? 0
                                : (used_[worker] + request.prompt_tokens) / static_cast<double>(worker.cache_tokens);
    };
    const std::uint32_t best = context.lowest([&](std::uint32_t i) {
      return std::tuple(fullness(i) > resume_below_, 2 * context.uncached_tokens(i) > request.prompt_tokens,
                        fullness(i));
    });
    kvr::Decision decision = kvr::place(best);
    if (fullness(best) <= resume_below_ || request.first_try_s >= force_s_) return decision;
    decision.action = KVR_WAIT_FOR_ROOM;
    decision.priority = request.prompt_tokens;
    decision.retry_s = next_tick_s_ - context.now_s();
    return decision;
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    if (context.request().session.size == 0) return;
    const std::size_t key = by_placement_[placement.id] = key_of(context.request());
    const auto [entry, is_new] = active_.try_emplace(key);
    Session& session = entry->second;
    if (!is_new) uncount(session);
    const kvr_node& node = context.worker(placement.worker).node;
    session = {{node.slot, node.generation},
               static_cast<double>(context.request().prompt_tokens),
               session.running + 1,
               context.now_s()};
    used_[context.worker(placement.worker)] += session.tokens;
    began_s_[placement.id] = context.now_s();
  }

  void done(const kvr_progress& progress) {
    const auto key = by_placement_.extract(progress.placement_id);
    if (key.empty()) return;
    Session& session = active_.at(key.mapped());
    --session.running;
    session.seen_s = began_s_.extract(progress.placement_id).mapped() + progress.elapsed_s;
  }

 private:
  struct Session {
    kvr_node worker{};
    double tokens = 0;
    std::uint32_t running = 0;
    double seen_s = 0;
  };

  static std::size_t key_of(const kvr_request& request) {
    return std::hash<std::string_view>()(kvr::view(request.session));
  }

  void uncount(const Session& session) {
    if (double* used = used_.find(session.worker)) *used -= session.tokens;
  }

  // A paused session is one that is not active.
  void tick(const kvr::Context& context) {
    next_tick_s_ = context.now_s() + tick_s_;
    std::map<std::uint32_t, std::multimap<double, std::size_t>> resting;  // By slot, and then by size.
    std::erase_if(active_, [&](const auto& entry) {
      const auto& [key, session] = entry;
      if (session.running != 0) return false;
      const bool has_ended = context.now_s() - session.seen_s > idle_s_;
      if (has_ended) uncount(session);
      if (!has_ended) resting[session.worker.slot].emplace(session.tokens, key);
      return has_ended;
    });
    for (const kvr_worker* worker : context.workers()) {
      const auto cache = static_cast<double>(worker->cache_tokens);
      if (used_[*worker] <= pause_at_ * cache) continue;
      for (const auto& [tokens, key] : resting[worker->node.slot]) {
        if (used_[*worker] > pause_to_ * cache) uncount(active_.extract(key).mapped());
      }
    }
  }

  double pause_at_ = 0.95, pause_to_ = 0.8, resume_below_ = 0.85;
  double tick_s_ = 5, idle_s_ = 300, force_s_ = 1800;

  double next_tick_s_ = 0;
  std::map<std::size_t, Session> active_;  // By a hash of the session.
  std::map<std::uint64_t, std::size_t> by_placement_;
  std::map<std::uint64_t, double> began_s_;  // Likewise.
  kvr::PerWorker<double> used_;
};

}  // namespace

KVR_STRATEGY(Pausing, "pausing", "Pauses sessions while their contexts outgrow a cache, in the style of ThunderAgent")
