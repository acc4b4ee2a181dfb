#include "engine/membership/etcd.hpp"

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::seconds kConnectTimeout(1);
constexpr std::chrono::seconds kEtcdTimeout(3);
constexpr std::size_t kMaxReplyBytes = 256 << 20;

bool says(const http::Fetched& reply, std::string_view words) {
  return !reply.ok() && reply.body.find(words) != std::string::npos;
}

}  // namespace

std::int64_t etcd_number(const Json& object, std::string_view key) {
  return std::strtoll(text_at(object, key).c_str(), nullptr, 10);
}

Etcd::Etcd(const ClusterConfig& config, io::Loop& loop)
    : config_(config),
      tls_(io::Tls::Role::client, {config.tls.cert_file, config.tls.key_file, config.tls.ca_file}),
      client_(loop, kConnectTimeout, &tls_) {
  try {
    if (std::ranges::any_of(config.etcd, &Url::tls)) tls_.reload();
  } catch (const InputError& error) {
    throw InputError(fmt::format("cluster.{}", error.what()));
  }
}

// A member that is cut off from its leader then fails at once, where it would keep a watch open and silent.
std::string Etcd::headers() const {
  std::string lines = "Grpc-Metadata-Hasleader: true\r\n";
  if (token_ && !token_->empty()) http::add_header(lines, "Authorization", *token_);
  return lines.append(http::kJsonContentType);
}

void Etcd::fail(std::size_t member, std::string_view problem) {
  if (member == member_) member_ = (member_ + 1) % config_.etcd.size();
  token_.reset();
  const Url& url = config_.etcd[member];
  // Its certificates may have been renewed.
  try {
    if (url.tls) tls_.reload();
  } catch (const InputError& error) {
    throw EtcdError(fmt::format("cluster.{}", error.what()));
  }
  throw EtcdError(fmt::format("etcd at {} {}", url.text(), printable(trim(problem), 512)));
}

io::Task<http::Fetched> Etcd::post(std::size_t member, std::string_view route, const std::string& body) {
  const std::string target = fmt::format("/v3/{}", route);
  const std::string lines = headers();
  const http::Call request{&config_.etcd[member], "POST", target, lines, body, io::now() + kEtcdTimeout};
  co_return co_await client_.fetch(request, kMaxReplyBytes);
}

Json Etcd::answer_in(std::size_t member, const http::Fetched& reply) {
  Json answer = try_parse_json(reply.body);
  if (!reply.ok()) fail(member, fmt::format("{} {}", reply.problem(), text_at(answer, "message")));
  if (!kvroute::member(answer, "header").is_object()) fail(member, "does not answer as etcd 3.4 or later does");
  return answer;
}

io::Task<> Etcd::log_in(std::size_t member) {
  if (config_.username.empty() || token_) co_return;
  const std::string body = to_text({{"name", config_.username}, {"password", config_.password}});
  const http::Fetched reply = co_await post(member, "auth/authenticate", body);
  token_ =
      says(reply, "authentication is not enabled") ? "" : printable(text_at(answer_in(member, reply), "token"), 16384);
}

io::Task<Json> Etcd::call(std::string_view route, const std::string& body) {
  const std::size_t member = member_;
  co_await log_in(member);
  http::Fetched reply = co_await post(member, route, body);
  // A token expires, and auth may have been switched on or off. None of these is an outage.
  if (!config_.username.empty() &&
      (says(reply, "invalid auth token") || says(reply, "user name is empty") || says(reply, "auth store is old"))) {
    token_.reset();
    co_await log_in(member);
    reply = co_await post(member, route, body);
  }
  co_return answer_in(member, reply);
}

io::Task<> Etcd::stream(std::string_view route, const std::string& body, Duration timeout,
                        const std::function<bool(const Json& result)>& take) {
  const std::size_t at = member_;
  co_await log_in(at);
  const std::string target = fmt::format("/v3/{}", route);
  const std::string lines = headers();
  const http::Call request{&config_.etcd[at], "POST", target, lines, body, io::now() + kEtcdTimeout};
  http::Client::Reply reply = co_await client_.send(request);
  if (reply.fault() != io::Fault::none) fail(at, io::describe(reply.fault()));
  std::string problem = "ended the watch";
  const std::function<bool(std::string_view)> take_line = [&](std::string_view line) {
    const Json message = try_parse_json(line);
    const Json& result = member(message, "result");
    if (result.is_object() && member(result, "canceled") != true) return take(result);
    problem += fmt::format(" {}{}", text_at(result, "cancel_reason"), text_at(member(message, "error"), "message"));
    return false;
  };
  const io::Fault fault = co_await http::read_lines(reply, timeout, nullptr, take_line);
  fail(at, fault == io::Fault::none ? problem : io::describe(fault));
}

}  // namespace kvroute
