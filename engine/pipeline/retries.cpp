#include "engine/pipeline/retries.hpp"

namespace kvroute {
namespace {

// Workers that are asked for a stored response whatever the budget says, and at most.
constexpr std::size_t kFreeSearches = 16, kMaxSearches = 1024;
// One server may fail under a request by chance. After the second, the request is taken to be the cause.
constexpr std::size_t kMaxBroken = 2;

// The budget is there for a fleet that is failing as a whole, and not for one sick worker.
bool is_another_worker_sound(const Session& session) {
  const Request& request = session.scan.request;
  return session.services.dispatcher.with([&](const Router& router, Time now) {
    std::vector<Worker*> others;
    router.registry().candidates(request.worker_query(), now, others);
    return std::ranges::any_of(
        others, [now](const Worker* other) { return other->usable(now) && !other->health.has_errors(); });
  });
}

}  // namespace

void note_breakage(Session& session, const Leg& leg) {
  if (!leg.was_failing && std::ranges::count(session.broken, leg.worker->url) == 0)
    session.broken.push_back(leg.worker->url);
}

bool may_try_again(Session& session, Next next) {
  const RetryConfig& config = session.config.retries;
  if (session.broken.size() >= kMaxBroken) return false;
  if (next == Next::search && session.attempts < kFreeSearches) return true;
  if (session.attempts >= (next == Next::search ? kMaxSearches : config.max_attempts)) return false;

  Services& services = session.services;
  const bool is_retry = next == Next::retry || next == Next::move;
  // An operator who sets no floor wants the share to be a hard limit.
  const bool has_exemptions = is_retry && config.min_per_s > 0;
  if (has_exemptions && next == Next::move) return true;
  if ((is_retry ? services.retries : services.second_opinions).take(config, services.counters.requests, io::now()))
    return true;
  if (has_exemptions && is_another_worker_sound(session)) return true;
  ++services.counters.retries_over_budget;
  return false;
}

}  // namespace kvroute
