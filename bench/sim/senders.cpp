#include "bench/sim/senders.hpp"

#include "base/text.hpp"

namespace kvroute::bench {

Senders::Senders(const Workload& workload, const Setting& setting) : config_(setting.config.get()) {
  const auto names_tenant = [](const TraceRequest& request) {
    return request.origin && !request.origin->tenant.empty();
  };
  has_tenants_ = std::ranges::any_of(workload.requests, names_tenant);
  for (const Script& script : workload.scripts)
    has_tenants_ = has_tenants_ || names_tenant(script.turns.front().request);
  if (config_ == nullptr) return;
  for (std::size_t i = 0; i < setting.worker_count(); ++i) {
    if (!setting.configured(i)->models.empty()) models_.push_back(setting.configured(i)->models.front());
  }
  for (const auto& [name, limits] : config_->tenant_limits.by_name) listed_tenants_.push_back(name);
  std::ranges::sort(listed_tenants_);
}

std::string Senders::model_for(const Origin& origin, std::uint64_t conversation) {
  if (models_.empty()) return "simulated";
  const ModelRule* rule = origin.model.empty() ? nullptr : config_->models.find(origin.model);
  std::string model = rule != nullptr ? rule->order(origin.model, conversation).front() : origin.model;
  const auto serves = [&](const WorkerSpec& worker) { return std::ranges::count(worker.models, model) != 0; };
  if (!model.empty() && std::ranges::any_of(config_->workers, serves)) return model;
  if (std::ranges::any_of(models_, [&](const std::string& each) { return each != models_.front(); }))
    notes_.insert("Requests that name none of the config's models were spread over them, by their numbers of workers.");
  return models_[mix(2, conversation) % models_.size()];
}

std::string Senders::tenant_for(const Origin& origin, std::uint64_t conversation) {
  if (!origin.tenant.empty() || listed_tenants_.empty() || has_tenants_) return origin.tenant;
  notes_.insert("The trace names no tenants, so its conversations were spread evenly over the config's.");
  return listed_tenants_[mix(3, conversation) % listed_tenants_.size()];
}

void Senders::describe(const TraceRequest& asked, std::size_t index, Request& request) {
  const Origin unknown;
  const Origin& origin = asked.origin ? *asked.origin : unknown;
  const std::uint64_t conversation =
      asked.session != 0 ? asked.session : (asked.blocks.size() < 2 ? index : asked.blocks[1]);
  request.model = model_for(origin, conversation);
  request.tenant = tenant_for(origin, conversation);
  request.priority = origin.priority.value_or(0);
  request.header = [this, origin = asked.origin](std::string_view name) -> std::optional<std::string_view> {
    const std::string lower = ascii_lower(name);
    const bool has_it = origin && origin->headers.contains(lower);
    if (asked_headers_.size() < kMaxTenants) asked_headers_[lower] |= has_it;
    return has_it ? std::optional<std::string_view>(origin->headers.at(lower)) : std::nullopt;
  };
  if (config_ != nullptr) {
    const TenantPolicy& policy = *config_->tenants.by_name(request.tenant).policy;
    request.required_labels = policy.labels();
    if (policy.priority) request.priority = std::max(origin.priority.value_or(INT32_MIN), *policy.priority);
    if (config_->tenants.shares_fleet()) request.weight = policy.weight;
    request.prompt.opening = conversation;
  }
  const bool has_room = tenants_.size() < kMaxTenants || tenants_.contains(request.tenant);
  tenant_of_.resize(std::max(tenant_of_.size(), index + 1), SIZE_MAX);
  tenant_of_[index] = tenants_.try_emplace(has_room ? request.tenant : "(other)", tenants_.size()).first->second;
}

std::set<std::string> Senders::notes() const {
  std::set<std::string> notes = notes_;
  for (const auto& [name, was_found] : asked_headers_) {
    if (!was_found)
      notes.insert(
          fmt::format("A plugin asked for the header {}, which no request of the trace has. To record it, name it in "
                      "record.headers.",
                      printable(name)));
  }
  return notes;
}

}  // namespace kvroute::bench
