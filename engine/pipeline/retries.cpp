#include "engine/pipeline/retries.hpp"

namespace kvroute {
namespace {

// Workers that are asked for a stored response whatever the budget says, and at most.
constexpr std::size_t kFreeSearches = 16, kMaxSearches = 1024;
// One server may fail under a request by chance. After the second, the request is taken to be the cause.
constexpr std::size_t kMaxBroken = 2;

// Whether `is_wanted` holds for some worker that could take the request and has not had it.
template <class Test>
bool has_alternative(const Transaction& txn, Test is_wanted) {
  Request request = txn.scan.request;
  request.failed_workers.push_back(txn.handle);
  return txn.services.dispatcher.with([&](Router& router, Time now) {
    return std::ranges::any_of(router.allowed_workers(request, now), [&](const Worker* other) {
      return other->is_sound(now) && is_wanted(*other) &&
             (!request.continues || router.gate().may_continue(request, *other));
    });
  });
}

}  // namespace

void note_breakage(Transaction& txn, const Leg& leg) {
  if (!leg.was_failing && std::ranges::count(txn.broken, leg.worker->url) == 0) txn.broken.push_back(leg.worker->url);
}

bool is_taken_for_cause(const Transaction& txn) { return txn.broken.size() >= kMaxBroken; }

bool has_roomier_worker(const Transaction& txn) {
  return has_alternative(txn, [&](const Worker& other) { return other.models.max_length() > txn.max_length; });
}

bool could_move(const Transaction& txn) {
  const RetryConfig& config = txn.config.retries;
  const auto is_elsewhere = [&](const Worker& other) { return other.spec->url != txn.worker->url; };

  return !txn.has_one_choice() && txn.attempts < config.max_attempts && config.min_per_s > 0 &&
         (txn.broken.size() + 1 < kMaxBroken || txn.scan.request.continues) && !txn.scan.request.stored_response &&
         has_alternative(txn, is_elsewhere);
}

bool may_try_again(Transaction& txn, Next next) {
  const RetryConfig& config = txn.config.retries;
  if (is_taken_for_cause(txn)) return false;
  if (next == Next::resume) return true;
  if (next == Next::search && txn.attempts < kFreeSearches) return true;
  if (txn.attempts >= (next == Next::search ? kMaxSearches : config.max_attempts)) return false;

  if (next == Next::retry_if_sound && !has_alternative(txn, [](const Worker&) { return true; })) return false;

  Services& services = txn.services;
  const bool is_retry = next == Next::retry || next == Next::retry_if_sound || next == Next::move;
  // An operator who sets no floor wants the share to be a hard limit.
  const bool has_exemptions = is_retry && config.min_per_s > 0;
  if (has_exemptions && next == Next::move) return true;
  if ((is_retry ? services.retries : services.second_opinions).take(config, services.counters.requests, io::now()))
    return true;
  // The budget is there for a fleet that is failing as a whole, and not for one sick worker.
  if (has_exemptions && has_alternative(txn, [](const Worker& other) { return !other.health.has_errors(); }))
    return true;
  ++services.counters.retries_over_budget;
  return false;
}

}  // namespace kvroute
