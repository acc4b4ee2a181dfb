#include "engine/control_plane/fleet_routes.hpp"

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/control_plane/fields.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kFolder = "/v1/workers/";

std::string id_in(std::string_view segment) { return percent_decoded(segment).value_or(std::string(segment)); }

http::Response done(const std::string& id, unsigned status = 200) {
  return json_response({{"ok", true}, {"id", id}}, status);
}

io::Task<http::Response> add_worker(Fleet& fleet, const LiveConfig& config, const std::string& body) {
  WorkerSpec spec;
  try {
    spec = worker_from(Fields(body).body(), *config.get());
  } catch (const InputError& error) {
    throw HttpError{detail_response(422, error.what())};
  }
  const Fleet::Added added = fleet.add(spec);
  if (added == Fleet::Added::id_taken)
    co_return detail_response(
        409, fmt::format("the id \"{}\" belongs to a worker in the config, or to one that registered itself", spec.id));
  if (added == Fleet::Added::no_room)
    co_return detail_response(429, fmt::format("the limit of {} workers is reached", kMaxWorkers));
  co_await fleet.first_probes();
  co_return done(spec.id, 201);
}

http::Response set_draining(Fleet& fleet, std::string_view rest) {
  const std::size_t slash = rest.rfind('/');
  const std::string_view verb = slash == std::string_view::npos ? "" : rest.substr(slash + 1);
  if (verb != "drain" && verb != "undrain")
    return detail_response(404, "use /v1/workers/ID/drain or /v1/workers/ID/undrain");
  const std::string id = id_in(rest.substr(0, slash));
  if (fleet.set_draining(id, verb == "drain")) return done(id);
  return detail_response(404, fmt::format("there is no worker \"{}\"", printable(id)));
}

}  // namespace

void add_fleet_routes(ControlPlane& plane, Fleet& fleet, const LiveConfig& config) {
  plane.add_waiting("POST", "/v1/workers",
                    [&](const http::Exchange& exchange) { return add_worker(fleet, config, exchange.body); });
  plane.add("POST", kFolder, [&](const http::Exchange& exchange) {
    return set_draining(fleet, exchange.head.path().substr(kFolder.size()));
  });
  plane.add("DELETE", kFolder, [&](const http::Exchange& exchange) {
    const std::string id = id_in(exchange.head.path().substr(kFolder.size()));
    if (fleet.remove(id)) return done(id);
    return detail_response(
        404,
        fmt::format("there is no worker \"{}\" from the config or this API; one that registered itself must unregister",
                    printable(id)));
  });
}

}  // namespace kvroute
