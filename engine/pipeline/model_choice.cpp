#include "engine/pipeline/model_choice.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::milliseconds kLookInterval(200);

bool has_usable_worker(const Registry& registry, const std::string& model, const Labels* labels, Time now) {
  return std::ranges::any_of(registry.workers().all(), [&](const Worker* worker) {
    // A worker that is starting has yet to list its models, but a Proxy may never do so.
    const bool has_it = worker->models.empty() ? worker->spec->kind == WorkerKind::proxy
                                               : worker->models.match({model}).fit >= ModelFit::respelled;
    return has_it && worker->usable(now) && worker->spec->has_labels(labels);
  });
}

// A conversation that a worker stores can go on nowhere else, whatever the weights have become.
std::optional<std::string> model_of_stored_response(const Transaction& txn, const std::vector<std::string>& order) {
  const std::optional<std::uint64_t> response = txn.scan.request.stored_response;
  if (!response) return std::nullopt;
  return txn.services.dispatcher.with([&](const Router& router, Time) -> std::optional<std::string> {
    const std::optional<WorkerHandle> owner = router.registry().responses().find(*response);
    const Worker* worker = owner ? router.registry().workers().find(*owner) : nullptr;
    if (worker == nullptr) return std::nullopt;
    const auto found = std::ranges::find_if(
        order, [&](const std::string& model) { return worker->models.match({model}).fit >= ModelFit::respelled; });
    return found == order.end() ? std::nullopt : std::optional(*found);
  });
}

// Returns whether any has a usable worker.
bool put_usable_first(const Transaction& txn, std::vector<std::string>& models) {
  return txn.services.dispatcher.with([&](const Router& router, Time now) {
    const auto is_up = [&](const std::string& model) {
      return has_usable_worker(router.registry(), model, txn.scan.request.required_labels, now);
    };
    return std::ranges::stable_partition(models, is_up).begin() != models.begin();
  });
}

// A glob stands for names without number, so it is counted under itself.
const std::string& name_of_rule(const Transaction& txn) {
  const ModelNames::Rules& rules = txn.config.models.rules();
  return std::ranges::find_if(rules, [&](const auto& each) { return &each.second == txn.rule; })->first;
}

io::Task<bool> await_worker(Transaction& txn, ReplySink& sink, std::vector<std::string>& models) {
  const std::string& tenant = txn.scan.request.tenant;
  const ModelWaits::Place place(txn.services.accounts.waits, name_of_rule(txn), tenant);
  const std::uint32_t max_queued = txn.config.tenant_limits.of(tenant).max_queued;
  const bool is_tenant_full = max_queued != 0 && place.tenants_ahead >= max_queued;
  if (is_tenant_full || place.ahead >= txn.config.queue.max_length) {
    sink.keep_fallback(error_for({is_tenant_full ? Refusal::Reason::tenant_full : Refusal::Reason::queue_full}, ""));
    co_return false;
  }
  io::Signal cancelled(txn.exchange.loop);
  const io::Cancel::Scope scope(&txn.cancel, [&cancelled] { cancelled.notify(); });
  const bool is_kept_alive = txn.scan.request.streamed && txn.route.kind == Route::Kind::generation;
  const Time deadline = txn.arrived + txn.rule->wait;
  for (Time sent = io::now(); io::now() < deadline;) {
    co_await cancelled.wait(std::min(io::now() + kLookInterval, deadline));
    if (txn.cancel.requested() || txn.exchange.loop.stopping()) co_return false;
    if (put_usable_first(txn, models)) co_return true;
    if (!is_kept_alive || io::now() - sent < txn.config.keep_alive_interval) continue;
    sent = io::now();
    co_await sink.keep_alive();
  }
  sink.keep_fallback({503, "model_starting",
                      fmt::format("No worker for the model '{}' has come up within {:g} s. Try again.",
                                  printable(txn.scan.asked_model), to_seconds(txn.rule->wait))});
  co_return false;
}

}  // namespace

io::Task<std::vector<std::string>> choose_models(Transaction& txn, ReplySink& sink, std::uint64_t conversation) {
  const ModelRule& rule = *txn.rule;
  std::vector<std::string> models = rule.order(txn.scan.asked_model, conversation);
  if (txn.scan.request.stored_response) {
    for (const ModelRule::Side& side : rule.split) {
      if (std::ranges::count(models, side.model) == 0) models.push_back(side.model);
    }
    if (std::optional<std::string> model = model_of_stored_response(txn, models)) models = {*std::move(model)};
  }
  const bool may_wait = rule.wait != Duration();
  if ((models.size() == 1 && !may_wait) || put_usable_first(txn, models) || !may_wait) co_return models;
  const Time began = io::now();
  const bool has_come = co_await await_worker(txn, sink, models);
  txn.summary.queue += io::now() - began;
  if (!has_come) models.clear();
  co_return models;
}

bool would_wait_for_model(const Transaction& txn, const std::vector<std::string>& models) {
  std::vector<std::string> copy = models;
  return io::now() < txn.arrived + txn.rule->wait && !put_usable_first(txn, copy);
}

}  // namespace kvroute
