#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/control_plane/routes.hpp"
#include "engine/telemetry/request_story.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kRequests = "/v1/requests/";

std::string described(const RequestSummary& request) {
  return fmt::format(R"({{{},"reasons":{},"placement":{}}})", json_members(request), to_text(reasons_of(request)),
                     json_string(placement_of(request)));
}

http::Response list_requests(const RequestHistory& history, const http::Head& head) {
  constexpr auto& kNames = RequestHistory::kListNames;
  const auto* which = std::ranges::find(kNames, ascii_lower(head.query_value("kind").value_or("recent")));
  if (which == kNames.end())
    return detail_response(422, "kind must be one of " + listed({kNames.begin(), kNames.end()}));
  const double limit = parse_number(head.query_value("limit").value_or("100")).value_or(0);
  if (limit < 1 || limit > 1000) return detail_response(422, "limit must be a number from 1 to 1000");
  std::string items;
  for (const auto& each :
       history.list(static_cast<RequestHistory::List>(which - kNames.begin()), static_cast<std::size_t>(limit)))
    items.append(items.empty() ? "" : ",").append(described(*each));
  return {200, R"({"requests":[)" + items + "]}"};
}

}  // namespace

void add_request_routes(ControlPlane& plane, const RequestHistory& history) {
  plane.add("GET", "/v1/requests",
            [&](const http::Exchange& exchange) { return list_requests(history, exchange.head); });
  plane.add("GET", kRequests, [&](const http::Exchange& exchange) {
    const std::string id = percent_decoded(exchange.head.path().substr(kRequests.size()));
    if (const RequestHistory::Entry found = history.find(id)) return http::Response{200, described(*found)};
    return detail_response(404, fmt::format("the history has no request \"{}\"; it may still be running, be another "
                                            "router's, or be older than history.max_requests allows",
                                            printable(id)));
  });
}

}  // namespace kvroute
