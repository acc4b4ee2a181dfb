#include "engine/membership/kubernetes.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxPageBytes = 64 << 20;
// The server ends each watch after this, so a longer silence is a dead connection.
constexpr std::chrono::seconds kWatchTime(60);
constexpr std::chrono::seconds kTimeout(10);

std::string problem_of(const http::Fetched& reply) {
  return fmt::format("the API server {} {}", reply.problem(),
                     printable(text_at(try_parse_json(reply.body), "message"), 512));
}

// The token is read for each call, since it rotates.
std::string add_headers(const KubernetesConfig& config, std::string& lines) {
  lines = "Accept: application/json\r\n";
  try {
    if (!config.token_file.empty())
      http::add_bearer(lines, printable(trim(read_text_file(config.token_file, 65536)), 65536));
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace

std::string metadata_of(const Json& object, std::string_view key) { return text_at(member(object, "metadata"), key); }

std::string label_of(const Json& object, std::string_view label) {
  return text_at(member(member(object, "metadata"), "labels"), label);
}

void KubernetesSource::report(std::vector<Found> all) {
  keep_one_address_family(all);
  // As kube-proxy does, so that a rollout that is out of ready pods is no outage.
  if (std::ranges::none_of(all, &Found::ready)) {
    for (Found& found : all) found.ready = found.is_serving;
  }
  on_change_(all);
}

io::Task<std::string> KubernetesSource::get(const std::string& path, Json& object, IfMissing if_missing) {
  std::string lines;
  if (std::string problem = add_headers(config_, lines); !problem.empty()) co_return problem;
  const http::Call call{&config_.api, "GET", path, lines, "", io::now() + kTimeout, &cancel_};
  const http::Fetched reply = co_await client_.fetch(call, kMaxPageBytes);
  if (reply.ok()) object = try_parse_json(reply.body);
  co_return reply.ok() || (reply.status == 404 && if_missing == IfMissing::leave_null) ? "" : problem_of(reply);
}

io::Task<std::string> KubernetesSource::list(Selection& selection, const std::function<void(const Json&)>& take) {
  Json page;
  do {
    const std::string path = selection.target + "&limit=200&continue=" + percent_encoded(metadata_of(page, "continue"));
    const std::string problem = co_await get(path, page, IfMissing::fail);
    if (!problem.empty()) co_return problem;
    if (metadata_of(page, "resourceVersion").empty()) co_return "the API server's answer is no list";
    for (const Json& object : member(page, "items")) take(object);
  } while (!metadata_of(page, "continue").empty());
  selection.version = metadata_of(page, "resourceVersion");
  co_return "";
}

io::Task<std::string> KubernetesSource::watch(Selection& selection, const std::function<bool(Event, const Json&)>& take,
                                              io::Cancel& stop) {
  std::string lines;
  if (std::string problem = add_headers(config_, lines); !problem.empty()) co_return problem;
  const std::string path = fmt::format("{}&watch=1&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                                       selection.target, kWatchTime.count(), percent_encoded(selection.version));
  const std::function<bool(std::string_view)> take_line = [&](std::string_view line) {
    const Json event = try_parse_json(line);
    const std::string type = text_at(event, "type");
    // An error has none, as when the version was too old.
    selection.version = metadata_of(member(event, "object"), "resourceVersion");
    if (selection.version.empty()) return false;
    return type == "BOOKMARK" || take(type == "DELETED" ? Event::deleted : Event::changed, member(event, "object"));
  };
  const http::Call call{&config_.api, "GET", path, lines, "", io::now() + kTimeout, &stop};
  http::Client::Reply reply = co_await client_.send(call);
  http::Fetched outcome{reply.fault(), reply.fault() == io::Fault::none ? reply.head().status : 0};
  if (outcome.ok()) {
    outcome.fault = co_await http::read_lines(reply, kWatchTime + kTimeout, &stop, take_line);
  } else if (outcome.fault == io::Fault::none) {
    co_await reply.read_all(outcome.body, kMaxPageBytes);
  }
  if (outcome.ok() || outcome.fault == io::Fault::cancelled) co_return "";
  selection.version.clear();
  co_return outcome.status == 410 ? "" : problem_of(outcome);
}

}  // namespace kvroute
