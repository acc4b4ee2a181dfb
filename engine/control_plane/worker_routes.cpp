#include "engine/control_plane/routes.hpp"

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/control_plane/fields.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kFolder = "/v1/workers/";

http::Response done(const std::string& id, unsigned status = 200) {
  return json_response({{"ok", true}, {"id", id}}, status);
}

io::Task<http::Response> add_worker(Orders& orders, Membership& membership, const std::string& body) {
  std::variant<std::string, Rejection> added;
  try {
    added = orders.add(Fields(body).body());
  } catch (const InputError& error) {
    throw HttpError{detail_response(422, error.what())};
  }
  if (const auto* rejection = std::get_if<Rejection>(&added)) co_return rejection_response(*rejection);
  co_await membership.first_probes();
  co_return done(std::get<std::string>(added), 201);
}

http::Response set_draining(Orders& orders, std::string_view rest) {
  const std::size_t slash = rest.rfind('/');
  const std::string_view verb = slash == std::string_view::npos ? "" : rest.substr(slash + 1);
  if (verb != "drain" && verb != "undrain")
    return detail_response(404, "use /v1/workers/ID/drain or /v1/workers/ID/undrain");
  const std::string id = percent_decoded(rest.substr(0, slash));
  if (orders.set_draining(id, verb == "drain")) return done(id);
  return detail_response(404, fmt::format("there is no worker \"{}\"", printable(id)));
}

}  // namespace

void add_worker_routes(ControlPlane& plane, Orders& orders, Membership& membership) {
  plane.add_waiting("POST", "/v1/workers",
                    [&](const http::Exchange& exchange) { return add_worker(orders, membership, exchange.body); });
  plane.add("POST", kFolder, [&](const http::Exchange& exchange) {
    return set_draining(orders, exchange.head.path().substr(kFolder.size()));
  });
  plane.add("DELETE", kFolder, [&](const http::Exchange& exchange) {
    const std::string id = percent_decoded(exchange.head.path().substr(kFolder.size()));
    if (orders.remove(id)) return done(id);
    return detail_response(
        404,
        fmt::format("there is no worker \"{}\" from the config or this API; one that registered itself must unregister",
                    printable(id)));
  });
}

}  // namespace kvroute
