#include <nlohmann/json.hpp>
#include <thread>

#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/cli/control_client.hpp"

namespace kvroute {
namespace {

// The worker with this id, or each data-parallel rank of the server with this id.
std::vector<Json> workers_named(const ControlClient& router, const std::string& id) {
  std::vector<Json> named;
  const Json listing = router.call("GET", "/v1/workers");
  for (const Json& worker : member(listing, "workers")) {
    const std::string own = text_at(worker, "id");
    if (own == id) return {worker};
    if (own.starts_with(id + "@") && parse_number(own.substr(id.size() + 1))) named.push_back(worker);
  }
  return named;
}

void change_worker(const ControlClient& router, const std::string& id, std::string_view method, std::string_view verb) {
  const std::vector<Json> workers = workers_named(router, id);
  if (workers.empty())
    throw std::runtime_error(fmt::format("there is no worker \"{}\"; see kvroute worker list", printable(id)));
  for (const Json& worker : workers)
    router.call(method, fmt::format("/v1/workers/{}{}", percent_encoded(text_at(worker, "id")), verb));
}

}  // namespace

int list_workers(const WorkerFlags& flags) {
  const Json listing = ControlClient(flags.control, flags.token_env).call("GET", "/v1/workers");
  if (flags.json) {
    fmt::print("{}\n", to_pretty_text(listing));
    return 0;
  }
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows = {{"ID", "STATE", "POOL", "INFLIGHT", "URL"}};
  for (const Json& worker : member(listing, "workers")) {
    rows.push_back({text_at(worker, "id"), text_at(worker, "state"), text_at(worker, "pool"),
                    to_text(member(worker, "inflight")), text_at(worker, "url")});
  }
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};  // The last column is not padded.
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths.at(i) = std::max(widths.at(i), code_points(row.at(i)) + 2);
  }
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) fmt::print("{:<{}}", printable(row.at(i), 2048), widths.at(i));
    fmt::print("\n");
  }
  return 0;
}

int add_worker(const WorkerFlags& flags) {
  Json entry = {{"url", flags.url}};
  if (!flags.id.empty()) entry["id"] = flags.id;
  if (!flags.pool.empty()) entry["pool"] = flags.pool;
  const Json added = ControlClient(flags.control, flags.token_env).call("POST", "/v1/workers", to_text(entry));
  fmt::print("{}\n", printable(text_at(added, "id")));
  return 0;
}

int drain_worker(const WorkerFlags& flags) {
  const ControlClient router(flags.control, flags.token_env);
  change_worker(router, flags.id, "POST", "/drain");
  const auto is_busy = [](const Json& worker) {
    if (member(worker, "draining") != true) throw std::runtime_error("the worker was undrained meanwhile");
    return member(worker, "inflight") != 0;
  };
  while (flags.wait && std::ranges::any_of(workers_named(router, flags.id), is_busy))
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  return 0;
}

int undrain_worker(const WorkerFlags& flags) {
  change_worker(ControlClient(flags.control, flags.token_env), flags.id, "POST", "/undrain");
  return 0;
}

int remove_worker(const WorkerFlags& flags) {
  change_worker(ControlClient(flags.control, flags.token_env), flags.id, "DELETE", "");
  return 0;
}

}  // namespace kvroute
