#include "engine/membership/endpoint_slices.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxPageBytes = 64 << 20;
// The server ends each watch after this, so a longer silence is a dead connection.
constexpr std::chrono::seconds kWatchTime(60);
constexpr std::chrono::seconds kTimeout(10);

std::string metadata(const Json& object, std::string_view key) { return text_at(member(object, "metadata"), key); }

std::string problem_of(const http::Fetched& reply) {
  return fmt::format("the API server {} {}", reply.problem(),
                     printable(text_at(try_parse_json(reply.body), "message"), 512));
}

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

void keep_one_address_family(std::vector<Found>& all) {
  const auto is_ipv6 = [](const Found& found) { return found.url.host.find(':') != std::string::npos; };
  if (!std::ranges::all_of(all, is_ipv6)) std::erase_if(all, is_ipv6);
}

std::string EndpointSlices::target(std::string_view query) const {
  return fmt::format("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices?labelSelector={}&{}", config_.name_space,
                     percent_encoded("kubernetes.io/service-name=" + config_.service), query);
}

// The token is read for each call, since it rotates.
std::string EndpointSlices::headers() const {
  std::string lines = "Accept: application/json\r\n";
  if (!config_.token_file.empty())
    http::add_bearer(lines, printable(trim(read_text_file(config_.token_file, 65536)), 65536));
  return lines;
}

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

void EndpointSlices::report() {
  std::vector<Found> all;
  for (const auto& [name, found] : slices_) all.insert(all.end(), found.begin(), found.end());
  std::map<std::string, std::string> roles;
  for (Found& found : all) {
    if (const auto role = roles_.find(found.pod); role != roles_.end()) found.role = roles[found.pod] = role->second;
  }
  roles_ = std::move(roles);
  if (!config_.role_label.empty())
    std::erase_if(all, [this](const Found& found) { return !found.pod.empty() && !roles_.contains(found.pod); });
  keep_one_address_family(all);
  // As kube-proxy does, so that a rollout that is out of ready pods is no outage.
  if (std::ranges::none_of(all, &Found::ready)) {
    for (Found& found : all) found.ready = found.is_serving;
  }
  on_change_(all);
}

io::Task<std::string> EndpointSlices::follow() {
  try {
    std::string problem;
    if (version_.empty()) problem = co_await list();
    if (problem.empty()) problem = co_await read_roles();
    if (problem.empty()) problem = co_await watch();
    co_return problem;
  } catch (const InputError& error) {
    co_return error.what();
  }
}

io::Task<std::string> EndpointSlices::list() {
  std::map<std::string, std::vector<Found>> slices;
  const std::string lines = headers();
  Json page;
  do {
    const std::string path = target("limit=200&continue=" + percent_encoded(metadata(page, "continue")));
    const http::Call call{&config_.api, "GET", path, lines, "", io::now() + kTimeout, &cancel_};
    const http::Fetched reply = co_await client_.fetch(call, kMaxPageBytes);
    if (!reply.ok()) co_return problem_of(reply);
    page = try_parse_json(reply.body);
    if (metadata(page, "resourceVersion").empty()) co_return "the API server's answer is no list of EndpointSlices";
    for (const Json& slice : member(page, "items")) slices[metadata(slice, "name")] = read_slice(slice);
  } while (!metadata(page, "continue").empty());
  slices_ = std::move(slices);
  version_ = metadata(page, "resourceVersion");
  report();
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
  const std::string lines = headers();
  for (const std::string& pod : pods) {
    const std::string path = fmt::format("/api/v1/namespaces/{}/pods/{}", config_.name_space, percent_encoded(pod));
    const http::Call call{&config_.api, "GET", path, lines, "", io::now() + kTimeout, &cancel_};
    const http::Fetched reply = co_await client_.fetch(call, kMaxPageBytes);
    if (!reply.ok() && reply.status != 404) co_return problem_of(reply);
    roles_[pod] = text_at(member(member(try_parse_json(reply.body), "metadata"), "labels"), config_.role_label);
  }
  if (!pods.empty()) report();
  co_return "";
}

io::Task<std::string> EndpointSlices::watch() {
  const std::string lines = headers();
  const std::string path = target(fmt::format("watch=1&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                                              kWatchTime.count(), percent_encoded(version_)));
  const http::Call call{&config_.api, "GET", path, lines, "", io::now() + kTimeout, &cancel_};
  http::Client::Reply reply = co_await client_.send(call);
  http::Fetched outcome{reply.fault(), reply.fault() == io::Fault::none ? reply.reader().head().status : 0};
  if (outcome.ok()) {
    const std::function<bool(std::string_view)> take = [this](auto line) { return take_event(try_parse_json(line)); };
    outcome.fault = co_await http::read_lines(reply, kWatchTime + kTimeout, &cancel_, take);
  } else if (outcome.fault == io::Fault::none) {
    co_await reply.reader().read_all(outcome.body, kMaxPageBytes);
  }
  if (!outcome.ok()) version_.clear();
  co_return outcome.ok() || outcome.status == 410 ? "" : problem_of(outcome);
}

bool EndpointSlices::take_event(const Json& event) {
  const std::string type = text_at(event, "type");
  const Json& slice = member(event, "object");
  // An error has none, as when the version was too old.
  version_ = metadata(slice, "resourceVersion");
  if (version_.empty()) return false;
  if (type == "BOOKMARK") return true;
  if (type == "DELETED") {
    slices_.erase(metadata(slice, "name"));
  } else {
    slices_[metadata(slice, "name")] = read_slice(slice);
  }
  report();
  return unread_pods().empty();  // Or the watch pauses for read_roles().
}

}  // namespace kvroute
