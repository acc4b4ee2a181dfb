#include "engine/pipeline/model_choice.hpp"

#include "engine/pipeline/access.hpp"

namespace kvroute {
namespace {

// A conversation that a worker stores can go on nowhere else, whatever the weights have become.
std::optional<std::string> model_of_stored_response(const Transaction& txn, const std::vector<std::string>& order) {
  const std::optional<std::uint64_t> response = txn.scan.request.stored_response;
  if (!response) return std::nullopt;
  return txn.services.dispatcher.with([&](const Router& router, Time) -> std::optional<std::string> {
    const WorkerHandle* owner = router.registry().responses().find(*response);
    const Worker* worker = owner != nullptr ? router.registry().workers().find(*owner) : nullptr;
    if (worker == nullptr) return std::nullopt;
    const auto found = std::ranges::find_if(
        order, [&](const std::string& model) { return worker->models.match({model}).fit >= ModelFit::respelled; });
    return found == order.end() ? std::nullopt : std::optional(*found);
  });
}

void put_usable_first(const Transaction& txn, std::vector<std::string>& models) {
  txn.services.dispatcher.with([&](const Router& router, Time now) {
    std::ranges::stable_partition(models, [&](const std::string& model) {
      return router.registry().has_worker_for(model, txn.scan.request.required_labels, &Worker::usable, now);
    });
  });
}

const Config& config_of_rule(const Transaction& txn) { return txn.reloaded ? *txn.reloaded : txn.config; }

// A glob stands for names without number, so it is counted under itself.
const std::string& name_of_rule(const Transaction& txn) {
  const ModelNames::Rules& rules = config_of_rule(txn).models.rules();
  return std::ranges::find_if(rules, [&](const auto& each) { return &each.second == txn.rule; })->first;
}

// A name without a rule stands for the workers' model of that name.
const ModelRule& rule_in(const Config& config, const Transaction& txn) {
  static const ModelRule kPlain;
  const ModelRule* rule = config.models.find(txn.scan.asked_model);
  return rule != nullptr ? *rule : kPlain;
}

// Null unless this config has another rule for the request's name, and lets the same tenant use it.
const TenantPolicy* policy_for_new_rule(const Config& config, const Transaction& txn) {
  const Config& old = config_of_rule(txn);
  if (&config == &old || txn.scan.request.any_model || rule_in(config, txn) == rule_in(old, txn)) return nullptr;
  const std::optional<Principal> who = authenticate(config, txn.exchange.head);
  return who && who->name == txn.who.name && who->policy->may_use(txn.scan.asked_model) ? who->policy : nullptr;
}

}  // namespace

bool has_new_model(const Transaction& txn, std::uint64_t conversation) {
  const std::shared_ptr<const Config> config = txn.services.config.get();
  if (policy_for_new_rule(*config, txn) == nullptr) return false;
  const std::vector<std::string> old = rule_in(config_of_rule(txn), txn).order(txn.scan.asked_model, conversation);
  return std::ranges::any_of(rule_in(*config, txn).order(txn.scan.asked_model, conversation),
                             [&](const std::string& model) { return std::ranges::count(old, model) == 0; });
}

void follow_rule(Transaction& txn) {
  std::shared_ptr<const Config> config = txn.services.config.get();
  const TenantPolicy* policy = policy_for_new_rule(*config, txn);
  if (policy == nullptr) return;
  txn.rule = &rule_in(*config, txn);
  txn.scan.request.required_labels = policy->labels();
  txn.scan.request.needs_listed_model = policy->models.has_value();
  txn.reloaded = std::move(config);
}

ModelWait choose_models(const Transaction& txn, std::uint64_t conversation) {
  const ModelRule& rule = *txn.rule;
  std::vector<std::string> models = rule.order(txn.scan.asked_model, conversation);
  if (txn.scan.request.stored_response) {
    for (const ModelRule::Side& side : rule.split) {
      if (std::ranges::count(models, side.model) == 0) models.push_back(side.model);
    }
    if (std::optional<std::string> model = model_of_stored_response(txn, models)) models = {*std::move(model)};
  }
  if (models.size() > 1) put_usable_first(txn, models);
  if (rule.wait == Duration()) return {std::move(models)};
  std::string counted_as =
      rule.split.empty() && models.front() == txn.scan.asked_model ? name_of_rule(txn) : models.front();
  return {std::move(models), std::move(counted_as), std::max(rule.wait - txn.age(), Duration(1))};
}

bool would_wait_for_model(const Transaction& txn, const std::vector<std::string>& models) {
  return txn.age() < txn.rule->wait && txn.services.dispatcher.with([&](const Router& router, Time now) {
    return std::ranges::none_of(models, [&](const std::string& model) {
      return router.registry().has_worker_for(model, txn.scan.request.required_labels, &Worker::is_up, now);
    });
  });
}

}  // namespace kvroute
