#include "engine/config/event_sources.hpp"

#include "base/text.hpp"
#include "engine/config/network.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kLongestSocketPath = 107;

std::optional<EventAddress> listed_address(const WorkerSpec& worker, std::string_view endpoint) {
  if (endpoint.empty()) return std::nullopt;
  try {
    const EventAddress address = parse_event_address(endpoint);
    if (!address.host.empty()) return EventAddress{worker.url.host, address.port};
    return is_loopback_host(worker.url.host) ? std::optional(address) : std::nullopt;
  } catch (const UrlError&) {
    return std::nullopt;
  }
}

}  // namespace

EventAddress parse_event_address(std::string_view text) {
  text = trim(text);
  const std::string_view rest = text.substr(std::min(text.size(), std::string_view("tcp://").size()));
  if (starts_ignoring_case(text, "ipc://")) {
    if (rest.empty() || rest.size() > kLongestSocketPath) throw UrlError("the path of a socket has 1 to 107 bytes");
    return {.path = std::string(rest)};
  }
  if (!starts_ignoring_case(text, "tcp://") || rest.find(':') == std::string_view::npos)
    throw UrlError("write tcp://HOST:PORT, tcp://*:PORT for the worker's own host, or ipc://PATH");
  const Url url =
      parse_listen_address(rest.starts_with("*:") ? "0.0.0.0" + std::string(rest.substr(1)) : std::string(rest));
  if (url.port == 0) throw UrlError("the port cannot be 0");
  return {url.host == "0.0.0.0" || url.host == "::" ? "*" : url.host, url.port};
}

std::optional<EventSource> stated_event_source(const WorkerSpec& worker) {
  const auto complete = [&worker](EventAddress& address) {
    if (address.host == "*") address.host = worker.url.host;
    address.port += address.host.empty() ? 0 : worker.rank.value_or(0);
  };
  std::optional<EventSource> source = worker.events;
  if (source) complete(source->live);
  if (source && source->replay) complete(*source->replay);
  return source;
}

std::optional<EventSource> listed_event_source(const WorkerSpec& worker, std::string_view live,
                                               std::string_view replay) {
  const std::optional<EventAddress> address = listed_address(worker, live);
  return address ? std::optional(EventSource{*address, listed_address(worker, replay)}) : std::nullopt;
}

}  // namespace kvroute
