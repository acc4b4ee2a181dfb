#include "engine/membership/inference_pool.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute {

io::Task<std::string> InferencePool::follow() {
  std::string problem;
  if (pool_.version.empty()) problem = co_await list_pool();
  if (!problem.empty()) co_return problem;
  if (selected_.target.empty()) {
    pool_.version.clear();
    pods_.clear();
    report_all();
    co_return fmt::format("the namespace {} has no InferencePool {} with a selector", config_.name_space,
                          config_.inference_pool);
  }
  if (selected_.version.empty()) problem = co_await list_pods();
  if (!problem.empty()) co_return problem;
  report_all();

  io::Cancel both(&cancel_);
  const auto on_pool = [this](Event event, const Json& pool) {
    const bool has_same_pods = take_pool(event == Event::deleted ? Json() : pool);
    if (has_same_pods) report_all();
    return has_same_pods;
  };
  const auto on_pod = [this](Event event, const Json& pod) {
    take_pod(event, pod);
    return true;
  };
  // A copy, since a change of the pool replaces the selection while this watch runs.
  Selection pods = selected_;
  const io::Task<std::string> watching_pods = watch_and_stop(pods, on_pod, both);
  const io::Task<std::string> watching_pool = watch_and_stop(pool_, on_pool, both);
  watching_pods.start();
  problem = co_await watching_pool;
  const std::string pods_problem = co_await watching_pods;
  if (pods.target == selected_.target) selected_.version = pods.version;
  co_return problem.empty() ? pods_problem : problem;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps it.
io::Task<std::string> InferencePool::watch_and_stop(Selection& selection, std::function<bool(Event, const Json&)> take,
                                                    io::Cancel& both) {
  std::string problem = co_await watch(selection, take, both);
  both.request();
  co_return problem;
}

io::Task<std::string> InferencePool::list_pool() {
  Json pool;
  const std::function<void(const Json&)> take = [&pool](const Json& object) { pool = object; };
  std::string problem = co_await list(pool_, take);
  if (problem.empty()) take_pool(pool);
  co_return problem;
}

io::Task<std::string> InferencePool::list_pods() {
  std::map<std::string, Found> pods;
  const std::function<void(const Json&)> take = [&](const Json& pod) {
    if (const std::optional<Found> found = read_pod(pod)) pods[found->pod] = *found;
  };
  std::string problem = co_await list(selected_, take);
  if (problem.empty()) pods_ = std::move(pods);
  co_return problem;
}

bool InferencePool::take_pool(const Json& pool) {
  const Json& spec = member(pool, "spec");
  if (text_at(spec, "appProtocol") == "kubernetes.io/h2c")
    log::warn("the InferencePool {} speaks h2c; the router's own calls need HTTP/1.1 too", config_.inference_pool);
  ports_.clear();
  for (const Json& port : member(spec, "targetPorts")) {
    const Json& number = member(port, "number");
    if (number.is_number() && number >= 1 && number <= UINT16_MAX) ports_.push_back(number);
  }
  // An empty selector would stand for every pod.
  std::string selector, target;
  const Json& labels = member(member(spec, "selector"), "matchLabels");
  for (const auto& label : labels.items())
    selector += fmt::format("{}{}={}", selector.empty() ? "" : ",", label.key(), text_at(labels, label.key()));
  if (!selector.empty())
    target = fmt::format("/api/v1/namespaces/{}/pods?labelSelector={}", config_.name_space, percent_encoded(selector));
  if (target == selected_.target) return true;
  selected_ = {std::move(target)};
  return false;
}

std::optional<Found> InferencePool::read_pod(const Json& pod) const {
  const Json& status = member(pod, "status");
  const std::string phase = text_at(status, "phase");
  if (phase == "Succeeded" || phase == "Failed") return std::nullopt;
  const Json& conditions = member(status, "conditions");
  const bool is_serving = std::any_of(conditions.begin(), conditions.end(), [](const Json& each) {
    return text_at(each, "type") == "Ready" && text_at(each, "status") == "True";
  });
  try {
    return Found{{.host = parse_host(text_at(status, "podIP")), .tls = config_.workers_use_tls},
                 is_serving && metadata_of(pod, "deletionTimestamp").empty(),
                 printable(metadata_of(pod, "name")),
                 is_serving,
                 label_of(pod, config_.role_label)};
  } catch (const UrlError&) {
    return std::nullopt;
  }
}

void InferencePool::take_pod(Event event, const Json& pod) {
  const std::string name = printable(metadata_of(pod, "name"));
  const std::optional<Found> found = event == Event::deleted ? std::nullopt : read_pod(pod);
  const auto known = pods_.find(name);
  if (known == pods_.end() ? !found : known->second == found) return;
  pods_.erase(name);
  if (found) pods_[name] = *found;
  report_all();
}

void InferencePool::report_all() {
  std::vector<Found> all;
  for (const auto& [name, pod] : pods_) {
    for (const std::uint16_t port : ports_) all.emplace_back(pod).url.port = port;
  }
  report(std::move(all));
}

}  // namespace kvroute
