// The sections of a config that are about other routers, and about finding workers.
#include <filesystem>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

constexpr std::size_t kMaxAddresses = 256;
constexpr std::string_view kServiceAccount = "/var/run/secrets/kubernetes.io/serviceaccount/";

// A list, or one text with commas, as etcd's own flags take them.
void read_addresses(const Setting& setting, std::vector<Url>& urls) {
  if (std::string text; setting.is_text()) {
    setting.text(text);
    for (const std::string_view each : split(text, ','))
      apply_text(setting.path(), each, [&](const Setting& entry) { entry.url(urls.emplace_back()); });
  } else {
    for (const Setting& entry : setting.list()) entry.url(urls.emplace_back());
  }
  if (urls.size() > kMaxAddresses) setting.fail(fmt::format("has more than the limit of {} entries", kMaxAddresses));
}

enum class Dots { refused, allowed };

void read_object_name(const Setting& setting, std::string& name, Dots dots = Dots::refused) {
  setting.text(name);
  name = ascii_lower(name);
  const bool is_plain = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
  if (dots == Dots::allowed && (!is_plain || name.size() > 253))
    setting.fail("must be at most 253 letters, digits, dots and dashes");
  if (dots == Dots::refused && (!is_plain || name.size() > 63 || name.find('.') != std::string::npos))
    setting.fail("must be at most 63 letters, digits and dashes");
}

std::string read_port(const Setting& setting) {
  std::string port;
  if (std::uint16_t number = 0; !setting.is_text()) {
    setting.integer(number, 1, UINT16_MAX);
    return std::to_string(number);
  }
  read_object_name(setting, port);
  return port;
}

void read_ports(const Setting& setting, std::vector<std::string>& ports) {
  constexpr std::size_t kMostPorts = 256;
  if (!setting.given()) return;
  ports.clear();
  for (const Setting& each : setting.one_or_list()) {
    ports.push_back(read_port(each));
    if (std::ranges::count(ports, ports.back()) > 1) each.fail("is there twice");
    if (ports.size() > kMostPorts) setting.fail(fmt::format("has more than the limit of {}", kMostPorts));
  }
  if (ports.empty()) setting.fail("is an empty list; name a port, or leave the key out");
}

// Inside a pod, the API server, the credentials and the namespace need no saying.
void take_pods_defaults(const Setting& setting, ConfigReader& reader, KubernetesConfig& config) {
  const std::string_view host = variable(reader.environment, "KUBERNETES_SERVICE_HOST");
  const std::string_view port = variable(reader.environment, "KUBERNETES_SERVICE_PORT");
  if (host.empty()) {
    reader.config.unset_variables.push_back(
        fmt::format("{}: {}: this is not a pod (KUBERNETES_SERVICE_HOST is not set); add api, the API server's URL",
                    reader.config.source, setting.path()));
    return;
  }
  const std::string authority =
      host.find(':') == std::string_view::npos ? std::string(host) : fmt::format("[{}]", host);
  apply_text("KUBERNETES_SERVICE_HOST", fmt::format("https://{}:{}", authority, port.empty() ? "443" : port),
             [&](const Setting& given) { given.url(config.api); });
  if (config.token_file.empty()) config.token_file = fmt::format("{}token", kServiceAccount);
  if (config.ca_file.empty()) config.ca_file = fmt::format("{}ca.crt", kServiceAccount);
  const std::string own_namespace = fmt::format("{}namespace", kServiceAccount);
  if (config.name_space.empty() && std::filesystem::exists(own_namespace))
    config.name_space = trim(read_text_file(own_namespace, 4096));
}

void read_kubernetes(const Setting& setting, ConfigReader& reader, KubernetesConfig& config) {
  setting.object([&](Keys& keys) {
    read_object_name(keys["service"], config.service);
    read_object_name(keys["inference_pool"], config.inference_pool, Dots::allowed);
    if (keys["inference_pool"].given() && (keys["service"].given() || keys["port"].given()))
      setting.fail("an inference_pool states its own pods and ports; leave service and port out");
    read_object_name(keys["namespace"], config.name_space);
    read_ports(keys["port"], config.ports);
    keys["scheme"].either(config.workers_use_tls, "https", "http");
    keys["api"].url(config.api);
    keys["role_label"].text(config.role_label);
    reader.file(keys["token_file"], config.token_file);
    reader.file(keys["ca_file"], config.ca_file);
  });
  if (config.service.empty() && config.inference_pool.empty())
    setting.fail(
        R"(has no service; add the name of the workers' Service, such as "service": "vllm", or an inference_pool)");
  if (config.api.host.empty()) take_pods_defaults(setting, reader, config);
  if (config.name_space.empty()) config.name_space = "default";
}

}  // namespace

void read_discovery(const Setting& setting, ConfigReader& reader, DiscoveryConfig& discovery) {
  if (!setting.given()) return;
  setting.object([&](Keys& keys) {
    if (keys["dns"].given()) keys["dns"].url(discovery.dns.emplace());
    keys["interval_s"].seconds(discovery.interval);
    if (keys["kubernetes"].given()) read_kubernetes(keys["kubernetes"], reader, discovery.kubernetes.emplace());
  });
  if (discovery.dns.has_value() == discovery.kubernetes.has_value()) setting.fail("needs one of dns and kubernetes");
}

void read_cluster(const Setting& setting, ConfigReader& reader) {
  ClusterConfig& cluster = reader.config.cluster;
  cluster.given = setting.given();
  setting.object([&](Keys& keys) {
    read_addresses(keys["etcd"], cluster.etcd);
    keys["prefix"].text(cluster.prefix);
    while (cluster.prefix.ends_with('/')) cluster.prefix.pop_back();
    keys["username"].text(cluster.username);
    cluster.password = reader.secret(keys["password_env"]);
    if (keys["username"].given() != keys["password_env"].given())
      setting.fail("needs both username and password_env, or neither");
    read_tls(keys["tls"], reader, cluster.tls);
    read_addresses(keys["peers"], cluster.peers);
    if (keys["advertise"].given()) keys["advertise"].url(cluster.advertise.emplace());
  });
  apply_text("KVROUTE_ADVERTISE", variable(reader.environment, "KVROUTE_ADVERTISE"),
             [&](const Setting& given) { given.url(cluster.advertise.emplace()); });
}

}  // namespace kvroute
