#include "engine/membership/endpoint_slices.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/text.hpp"

namespace kvroute {
namespace {

// A number stands for itself, since a headless Service need not list its ports.
std::uint16_t port_of(const Json& ports, const std::string& wanted) {
  double number = parse_number(wanted).value_or(0);
  for (const Json& port : ports) {
    const bool matches = wanted.empty() ? ports.size() == 1 : text_at(port, "name") == wanted;
    if (matches && member(port, "port").is_number()) number = port["port"];
  }
  return number >= 1 && number <= UINT16_MAX ? static_cast<std::uint16_t>(number) : 0;
}

}  // namespace

std::vector<Found> EndpointSlices::read_slice(const Json& slice) {
  std::vector<Found> found;
  for (const std::string& port : config_.ports) read_endpoints(slice, port_of(member(slice, "ports"), port), found);
  return found;
}

void EndpointSlices::read_endpoints(const Json& slice, std::uint16_t port, std::vector<Found>& found) {
  for (const Json& endpoint : member(slice, "endpoints")) {
    if (port == 0 && !std::exchange(warned_of_port_, true))
      log::warn("set discovery.kubernetes.port to the names or numbers of ports of the service {}", config_.service);
    const Json& addresses = member(endpoint, "addresses");
    if (port == 0 || !addresses.is_array() || addresses.empty() || !addresses[0].is_string()) continue;
    const Json& conditions = member(endpoint, "conditions");
    try {
      found.push_back({{parse_host(addresses[0].get<std::string>()), port, "", config_.workers_use_tls},
                       member(conditions, "ready") != false && member(conditions, "terminating") != true,
                       printable(text_at(member(endpoint, "targetRef"), "name")),
                       member(conditions, "serving") == true});
    } catch (const UrlError& error) {
      log::warn("an endpoint of the service {} is left out: {}", config_.service, error.what());
    }
  }
}

void EndpointSlices::report_all() {
  std::vector<Found> all;
  for (const auto& [name, found] : slices_) all.insert(all.end(), found.begin(), found.end());
  std::map<std::string, std::string> roles;
  for (Found& found : all) {
    if (const auto role = roles_.find(found.pod); role != roles_.end()) found.role = roles[found.pod] = role->second;
  }
  roles_ = std::move(roles);
  if (!config_.role_label.empty())
    std::erase_if(all, [this](const Found& found) { return !found.pod.empty() && !roles_.contains(found.pod); });
  report(std::move(all));
}

io::Task<std::string> EndpointSlices::follow() {
  const std::function<bool(Event, const Json&)> take = [this](Event event, const Json& slice) {
    slices_.erase(metadata_of(slice, "name"));
    if (event == Event::changed) slices_[metadata_of(slice, "name")] = read_slice(slice);
    report_all();
    return unread_pods().empty();  // Or the watch pauses for read_roles().
  };
  std::string problem;
  if (selection_.version.empty()) problem = co_await list_slices();
  if (problem.empty()) problem = co_await read_roles();
  if (problem.empty()) problem = co_await watch(selection_, take, cancel_);
  co_return problem;
}

io::Task<std::string> EndpointSlices::list_slices() {
  std::map<std::string, std::vector<Found>> slices;
  const std::function<void(const Json&)> take = [&](const Json& slice) {
    slices[metadata_of(slice, "name")] = read_slice(slice);
  };
  const std::string problem = co_await list(selection_, take);
  if (!problem.empty()) co_return problem;
  slices_ = std::move(slices);
  report_all();
  co_return "";
}

std::vector<std::string> EndpointSlices::unread_pods() const {
  std::set<std::string> pods;
  if (config_.role_label.empty()) return {};
  for (const auto& [name, endpoints] : slices_) {
    for (const Found& found : endpoints) {
      if (!found.pod.empty() && !roles_.contains(found.pod)) pods.insert(found.pod);
    }
  }
  return {pods.begin(), pods.end()};
}

io::Task<std::string> EndpointSlices::read_roles() {
  const std::vector<std::string> pods = unread_pods();
  for (const std::string& name : pods) {
    const std::string path = fmt::format("/api/v1/namespaces/{}/pods/{}", config_.name_space, percent_encoded(name));
    Json pod;
    const std::string problem = co_await get(path, pod, IfMissing::leave_null);
    if (!problem.empty()) co_return problem;
    roles_[name] = label_of(pod, config_.role_label);
  }
  if (!pods.empty()) report_all();
  co_return "";
}

}  // namespace kvroute
