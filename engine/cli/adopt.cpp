#include <nlohmann/json.hpp>
#include <thread>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/cli/control_client.hpp"
#include "engine/http/client.hpp"

namespace kvroute {
namespace {

constexpr std::array<std::string_view, 2> kAdoptedKinds = {"kdn", "proxy"};  // Knowledge first, so that none is missed.

Json scheduler_list(const std::string& address, std::string_view kind) {
  constexpr std::size_t kMaxListBytes = 256 << 20;
  Url url;
  try {
    url = parse_url(address);
  } catch (const UrlError& error) {
    throw InputError(fmt::format("URL: {}", error.what()));
  }
  const std::string route = fmt::format("/v1/{}/list", kind);
  const http::Call call{
      .url = &url, .method = "GET", .target = route, .deadline = io::now() + std::chrono::seconds(30)};
  const http::Fetched reply = http::fetch_and_block(call, kMaxListBytes);
  Json nodes = try_parse_json(reply.body);
  if (reply.ok() && nodes.is_array()) return nodes;
  throw std::runtime_error(fmt::format("{}{} {}; name the Scheduler's control port, which is 7002 by default",
                                       url.text(), route, reply.ok() ? "gave no list" : reply.problem()));
}

// The nodes go on sending their heartbeats to the Scheduler's address, so the router often starts only once that is
// free.
void await_router(const ControlClient& router, double patience_s) {
  const Time deadline = io::now() + from_seconds(patience_s);
  for (bool has_said = false; !router.is_kvroute() && io::now() < deadline; has_said = true) {
    if (!has_said) fmt::print(stderr, "kvroute: the lists are read; now stop the Scheduler, and start kvroute serve\n");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  router.call("GET", "/v1/workers");  // If it is still not there, this says why.
}

}  // namespace

int adopt(const WorkerFlags& flags) {
  const ControlClient router(flags.control, flags.token_env);
  Json lists;
  for (const std::string_view kind : kAdoptedKinds) lists[std::string(kind)] = scheduler_list(flags.url, kind);
  await_router(router, flags.patience_s);
  int status = 0;
  for (const std::string_view kind : kAdoptedKinds) {
    for (const Json& node : member(lists, kind)) {
      const std::string id = printable(text_at(node, fmt::format("{}_id", kind)));
      try {
        router.call("POST", fmt::format("/v1/{}/register", kind), to_text(node));
        fmt::print("{} {}\n", kind, id);
      } catch (const std::runtime_error& error) {
        fmt::print(stderr, "kvroute: {} {} was refused: {}\n", kind, id, error.what());
        status = 1;
      }
    }
  }
  return status;
}

}  // namespace kvroute
