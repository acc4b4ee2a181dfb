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
std::optional<std::string> model_of_stored_response(const Session& session, const std::vector<std::string>& order) {
  const std::optional<std::uint64_t> response = session.scan.request.stored_response;
  if (!response) return std::nullopt;
  return session.services.dispatcher.with([&](const Router& router, Time) -> std::optional<std::string> {
    const std::optional<WorkerHandle> owner = router.registry().responses().find(*response);
    const Worker* worker = owner ? router.registry().workers().find(*owner) : nullptr;
    if (worker == nullptr) return std::nullopt;
    const auto found = std::ranges::find_if(
        order, [&](const std::string& model) { return worker->models.match({model}).fit >= ModelFit::respelled; });
    return found == order.end() ? std::nullopt : std::optional(*found);
  });
}

// Returns whether any has a usable worker.
bool put_usable_first(const Session& session, std::vector<std::string>& models) {
  return session.services.dispatcher.with([&](const Router& router, Time now) {
    const auto is_up = [&](const std::string& model) {
      return has_usable_worker(router.registry(), model, session.scan.request.required_labels, now);
    };
    return std::ranges::stable_partition(models, is_up).begin() != models.begin();
  });
}

// A glob stands for names without number, so it is counted under itself.
const std::string& name_of_rule(const Session& session) {
  const ModelNames::Rules& rules = session.config.models.rules();
  return std::ranges::find_if(rules, [&](const auto& each) { return &each.second == session.rule; })->first;
}

io::Task<bool> await_worker(Session& session, ReplySink& sink, std::vector<std::string>& models) {
  const std::string& tenant = session.scan.request.tenant;
  const ModelWaits::Place place(session.services.accounts.waits, name_of_rule(session), tenant);
  const std::uint32_t max_queued = session.config.tenant_limits.of(tenant).max_queued;
  const bool is_tenant_full = max_queued != 0 && place.tenants_ahead >= max_queued;
  if (is_tenant_full || place.ahead >= session.config.queue.max_length) {
    sink.keep_fallback(error_for({is_tenant_full ? Refusal::Reason::tenant_full : Refusal::Reason::queue_full}, ""));
    co_return false;
  }
  io::Signal cancelled(session.exchange.loop);
  const io::Cancel::Scope scope(&session.cancel, [&cancelled] { cancelled.notify(); });
  const bool is_kept_alive = session.scan.request.streamed && session.route.kind == Route::Kind::generation;
  const Time deadline = session.arrived + session.rule->wait;
  for (Time sent = io::now(); io::now() < deadline;) {
    co_await cancelled.wait(std::min(io::now() + kLookInterval, deadline));
    if (session.cancel.requested() || session.exchange.loop.stopping()) co_return false;
    if (put_usable_first(session, models)) co_return true;
    if (!is_kept_alive || io::now() - sent < session.config.keep_alive_interval) continue;
    sent = io::now();
    co_await sink.keep_alive();
  }
  sink.keep_fallback({503, "model_starting",
                      fmt::format("No worker for the model '{}' has come up within {:g} s. Try again.",
                                  printable(session.scan.asked_model), to_seconds(session.rule->wait))});
  co_return false;
}

}  // namespace

io::Task<std::vector<std::string>> choose_models(Session& session, ReplySink& sink, std::uint64_t conversation) {
  const ModelRule& rule = *session.rule;
  std::vector<std::string> models = rule.order(session.scan.asked_model, conversation);
  if (session.scan.request.stored_response) {
    for (const ModelRule::Side& side : rule.split) {
      if (std::ranges::count(models, side.model) == 0) models.push_back(side.model);
    }
    if (std::optional<std::string> model = model_of_stored_response(session, models)) models = {*std::move(model)};
  }
  const bool may_wait = rule.wait != Duration();
  if ((models.size() == 1 && !may_wait) || put_usable_first(session, models) || !may_wait) co_return models;
  const Time began = io::now();
  const bool has_come = co_await await_worker(session, sink, models);
  session.summary.queue += io::now() - began;
  if (!has_come) models.clear();
  co_return models;
}

bool would_wait_for_model(const Session& session, const std::vector<std::string>& models) {
  std::vector<std::string> copy = models;
  return io::now() < session.arrived + session.rule->wait && !put_usable_first(session, copy);
}

}  // namespace kvroute
