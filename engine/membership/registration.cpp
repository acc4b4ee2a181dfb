#include "engine/membership/registration.hpp"

#include <array>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/capability_file.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute {
namespace {

constexpr std::uint16_t kDefaultControlPort = 9002;

// As Python judges it: "false" is true.
bool truthy(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  if (value.is_structured()) return !value.empty();
  return !value.is_null() && value != false && value != 0;
}

Links links_from(const Json& reports) {
  Links links;
  if (!reports.is_object()) return links;
  for (const auto& [key, report] : reports.items()) {
    if (truthy(report)) links[key] = link_from(report);
  }
  return links;
}

}  // namespace

const char* name_of(NodeKind kind) { return std::array{"instance", "proxy", "kdn"}.at(static_cast<std::size_t>(kind)); }
const char* id_key(NodeKind kind) {
  return std::array{"instance_id", "proxy_id", "kdn_id"}.at(static_cast<std::size_t>(kind));
}

std::optional<std::uint16_t> control_port_in(const Json& meta) {
  const Json& given = member(meta, "control_port");
  if (given.is_null()) return kDefaultControlPort;
  const Json port = Validator().integer(given).value_or(0);
  if (!port.is_number_integer() || port < 1 || port > UINT16_MAX) return std::nullopt;
  return port.get<std::uint16_t>();
}

Link link_from(const Json& report) {
  const auto figure = [&](const char* key) {
    return Validator().number(member(report, key)).value_or(NAN).get<double>();
  };
  return {figure("bandwidth_mbps"), figure("latency_ms")};
}

Url Registration::url() const {
  return {parse_host(fields.at("host").get<std::string>()), fields.at("port").get<std::uint16_t>()};
}

Json Registration::report(std::string_view key, const Json& otherwise) const {
  const Json& value = member(reports, key);
  return value.is_null() ? otherwise : value;
}

std::string Registration::durable_text() const {
  return to_text({{"kind", name_of(kind)},
                  {"id", id},
                  {"fields", fields},
                  {"capabilities", capabilities ? capabilities->spelled_out() : Json()},
                  {"contradicted", contradicted},
                  {"links", report("links")},
                  {"registered_at", registered_at}});
}

Registration read_registration(const Json& entry) {
  const auto* kind = std::ranges::find_if(kNodeKinds, [&](NodeKind each) { return entry.at("kind") == name_of(each); });
  if (kind == kNodeKinds.end()) throw InputError("its kind is unknown");
  Registration node{.kind = *kind, .id = entry.at("id"), .fields = entry.at("fields")};
  if (node.id != printable(node.id, kMaxNodeIdBytes) || !node.fields.at("meta").is_object())
    throw InputError("its id or meta is wrong");
  if (const Json& links = member(entry, "links"); links.is_object()) node.reports["links"] = links;
  if (const Json& stated = member(entry, "capabilities"); !stated.is_null())
    node.capabilities = checked_capabilities(stated, "capabilities");
  node.contradicted = entry.at("contradicted");
  node.last_seen_at = node.registered_at = entry.at("registered_at");
  // Whatever is wrong with its fields shows here, not later.
  node.url();
  if (node.kind != NodeKind::kdn) node.worker_spec();
  return node;
}

WorkerSpec Registration::worker_spec() const {
  const Json& meta = member(fields, "meta");
  WorkerSpec spec{.id = id, .url = url(), .links = links_from(member(meta, "kdn_links"))};
  if (kind == NodeKind::proxy) {
    spec.kind = WorkerKind::proxy;
    spec.capacity =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(fields.at("max_capacity").get<std::uint64_t>(), UINT32_MAX));
    return spec;
  }
  spec.kind = WorkerKind::instance;

  for (const auto& [key, link] : links_from(member(reports, "links"))) spec.links[key] = link;
  return spec;
}

WorkerLoad Registration::worker_load() const {
  return {report("inflight", 0), report("qps_1m", 0), report("gpu_util", 0)};
}

KdnLoad Registration::kdn_load() const {
  return {report("items", 0),  report("pending_transfers", 0),    report("active_transfers", 0),
          report("qps_1m", 0), report("network_queue_ms_ema", 0), truthy(member(member(fields, "meta"), "overloaded"))};
}

}  // namespace kvroute
