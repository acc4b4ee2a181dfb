// The workers and KDNs of a config.
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/capability_file.hpp"
#include "engine/config/document.hpp"
#include "engine/config/event_sources.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

// An entry is a URL, or an object with one and whatever `read_rest` asks for.
template <class Spec, class ReadRest>
Spec read_node(const Setting& entry, Spec spec, ReadRest read_rest) {
  if (entry.is_text()) {
    entry.url(spec.url);
  } else {
    entry.object([&](Keys& keys) {
      read_rest(keys, spec);
      keys["id"].text(spec.id);
      keys["url"].url(spec.url);
    });
  }
  if (spec.url.host.empty()) entry.fail(R"(has no url; add one, such as "url": "http://127.0.0.1:8000")");
  if (spec.id.empty()) spec.id = default_id(spec.url);
  if (spec.id != printable(spec.id, kMaxNodeIdBytes)) entry.fail("its id must be one line of at most 256 bytes");
  return spec;
}

template <class Spec, class Read>
void read_nodes(const Setting& setting, std::size_t limit, std::vector<Spec>& specs, Read read) {
  const std::vector<Setting> entries = setting.list();
  if (entries.size() > limit) setting.fail(fmt::format("has more than the limit of {} entries", limit));
  std::set<std::string> ids;
  for (const Setting& entry : entries) {
    const Spec& spec = specs.emplace_back(read(entry));
    if (!ids.insert(spec.id).second) entry.fail(fmt::format("the id \"{}\" is used twice; give each its own", spec.id));
  }
}

// Inline, or the path of a file.
CapabilitiesPtr read_capabilities(const Setting& setting, const ConfigReader& reader) {
  if (!setting.given()) return nullptr;
  if (!setting.is_text()) return checked_capabilities(setting.json(), setting.path());
  std::string path;
  setting.text(path);
  try {
    return read_capability_file(reader.beside_file(path));
  } catch (const InputError& error) {
    setting.fail(error.what());
  }
}

void read_costs(const Setting& setting, const ConfigReader& reader, WorkerSpec& worker) {
  if (!setting.given()) return;
  if (!setting.is_text()) return read_profile(setting, worker);
  std::string path;
  reader.file(setting, path);
  try {
    read_profile_file(path, worker);
  } catch (const InputError& error) {
    setting.fail(error.what());
  }
}

void read_links(const Setting& setting, Links& links) {
  for (const auto& entry : setting.map()) {
    Link& link = links[entry.first];
    entry.second.object([&](Keys& keys) {
      keys["bandwidth_mbps"].number(link.bandwidth_mbps, 0, 1e9);
      keys["latency_ms"].number(link.latency_ms, 0, 1e9);
    });
  }
}

EventAddress read_event_address(const Setting& setting) {
  std::string text;
  setting.text(text);
  try {
    return parse_event_address(text);
  } catch (const UrlError& error) {
    setting.fail(error.what());
  }
}

// A flag, an address, or an object with two.
void read_events(const Setting& setting, WorkerSpec& worker) {
  if (!setting.given()) return;
  worker.events.reset();
  worker.wants_events = true;
  if (setting.json().is_object()) {
    setting.object([&](Keys& keys) {
      const Setting live = keys["url"], replay = keys["replay_url"];
      if (live.given()) worker.events = {read_event_address(live)};
      if (worker.events && replay.given()) worker.events->replay = read_event_address(replay);
    });
    if (!worker.events) setting.fail(R"(has no url; add one, such as "url": "tcp://*:5557")");
  } else if (setting.is_text() && setting.json().get_ref<const std::string&>().find(':') != std::string::npos) {
    worker.events = {read_event_address(setting)};
  } else if (setting.json().is_number()) {
    setting.fail(R"(must be true, false, or an address such as "tcp://*:5557")");
  } else {
    setting.flag(worker.wants_events);
  }
}

// Each rank adds its number to these ports.
void check_ports_of_ranks(const Setting& entry, const WorkerSpec& worker) {
  const auto check = [&](std::string_view key, std::uint32_t port) {
    if (port + worker.dp_first_rank + worker.dp_size - 1 > UINT16_MAX)
      entry.fail(fmt::format("{}: with its last rank added, the port is over 65535", key));
  };
  if (worker.transfer.connector == Connector::p2p) check("kv_transfer", worker.transfer.port);
  if (!worker.events) return;
  const auto& [live, replay] = *worker.events;
  if (live.host.empty() && worker.dp_size > 1) entry.fail("kv_events: each rank needs a socket of its own; use tcp://");
  if (live.host.empty()) return;
  check("kv_events", std::max(live.port, replay ? replay->port : live.port));
  if (replay && replay->host == live.host &&
      static_cast<std::uint32_t>(std::abs(live.port - replay->port)) < worker.dp_size)
    entry.fail("kv_events: url and replay_url must be at least dp_size ports apart");
}

WorkerSpec read_worker(const Setting& entry, const Config& config, ConfigReader& reader) {
  return read_node(entry, config.pool_for("").worker_defaults, [&](Keys& keys, WorkerSpec& worker) {
    std::string pool;
    read_pool_name(keys["pool"], config, pool);
    worker = config.pool_for(pool).worker_defaults;
    read_worker_traits(keys, reader, worker);
    check_ports_of_ranks(entry, worker);
  });
}

}  // namespace

void read_worker_traits(Keys& keys, ConfigReader& reader, WorkerSpec& worker) {
  read_costs(keys["costs"], reader, worker);  // First, since the keys below overrule a profile.
  keys["models"].texts(worker.models);
  keys["capacity"].integer(worker.capacity, 0, 1'000'000);
  if (keys["api_key_env"].given()) worker.api_key = reader.secret(keys["api_key_env"]);
  for (const auto& [name, value] : keys["labels"].map()) value.text(worker.labels[name]);
  read_links(keys["kdn_links"], worker.links);
  if (keys["capabilities"].given()) worker.identity = KvIdentity(read_capabilities(keys["capabilities"], reader));
  keys["cache_tokens"].integer(worker.cache_tokens, 1, 1'000'000'000);
  keys["block_tokens"].integer(worker.block_tokens, 1, 1'000'000);
  keys["control_port"].integer(worker.control_port, 1, UINT16_MAX);
  keys["dp_size"].integer(worker.dp_size, 1, 256);
  keys["dp_first_rank"].integer(worker.dp_first_rank, 0, 65535);
  keys["dp_rank_in_body"].flag(worker.rank_in_body);
  read_events(keys["kv_events"], worker);
  read_transfer_traits(keys, worker.role, worker.transfer);
  if (const auto label = worker.labels.find("role"); label != worker.labels.end() && !keys["role"].given())
    take_role_label(label->second, worker);
}

std::vector<WorkerSpec> ranks_of(const WorkerSpec& server) {
  std::vector<WorkerSpec> workers(server.dp_size, server);
  if (server.dp_size == 1 && server.dp_first_rank == 0) return workers;
  for (std::uint32_t rank = server.dp_first_rank; WorkerSpec & worker : workers) {
    worker.id += fmt::format("@{}", rank);
    worker.local_rank = rank - server.dp_first_rank;
    worker.server_ranks = server.dp_first_rank + server.dp_size;
    worker.rank = rank++;
  }
  return workers;
}

void read_workers(const Setting& setting, ConfigReader& reader) {
  read_nodes(setting, kMaxWorkers, reader.config.workers,
             [&](const Setting& entry) { return read_worker(entry, reader.config, reader); });
  std::set<std::string> ids;
  for (const WorkerSpec& server : reader.config.workers) {
    if (server.role != Role::both && !can_do(server.transfer.connector, TransferKind::split)) {
      reader.config.warnings.push_back(fmt::format(
          "worker {} has the role {}, and no kv_transfer that can split a request", server.id, name_of(server.role)));
    }
    for (const WorkerSpec& worker : ranks_of(server)) {
      if (!ids.insert(worker.id).second) setting.fail(fmt::format("the id \"{}\" is also that of a rank", worker.id));
    }
    if (ids.size() > kMaxWorkers)
      setting.fail(fmt::format("has more than the limit of {} with their ranks", kMaxWorkers));
  }
}

WorkerSpec worker_from(const Json& entry, const Config& config) {
  // Either would let a caller read what is on this machine.
  if (!member(entry, "api_key_env").is_null())
    throw InputError("api_key_env: cannot be set by the API; put it in the pool's worker_defaults");
  if (member(entry, "capabilities").is_string()) throw InputError("capabilities: must be inline, not a path");
  if (member(entry, "costs").is_string()) throw InputError("costs: must be inline, not a path");
  const std::string no_file;
  const Environment no_variables;
  ConfigReader reader{no_file, no_variables};
  return read_worker(Setting(entry, ""), config, reader);
}

void read_attachments(const Setting& setting, ConfigReader& reader) {
  for (const auto& entry : setting.map()) {
    Attachment& attachment = reader.config.registry.nodes[entry.first];
    entry.second.object([&](Keys& keys) {
      attachment.capabilities = read_capabilities(keys["capabilities"], reader);
      attachment.api_key = reader.secret(keys["api_key_env"]);
      read_pool_name(keys["pool"], reader.config, attachment.pool);
      keys["control_port"].integer(attachment.control_port, 1, UINT16_MAX);
      read_transfer_traits(keys, attachment.role, attachment.transfer);
      read_tenant_names(keys["tenants"], attachment.tenants);
    });
  }
}

void read_kdns(const Setting& setting, ConfigReader& reader) {
  read_nodes(setting, kMaxKdns, reader.config.kdns, [&](const Setting& entry) {
    return read_node(entry, KdnSpec(), [&](Keys& keys, KdnSpec& kdn) {
      kdn.identity = KvIdentity(read_capabilities(keys["capabilities"], reader));
      read_tenant_names(keys["tenants"], kdn.tenants);
    });
  });
}

}  // namespace kvroute
