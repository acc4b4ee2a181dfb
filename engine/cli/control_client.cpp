#include "engine/cli/control_client.hpp"

#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/config.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

ControlClient::ControlClient(const std::string& address, const std::string& token_env)
    : headers_(http::kJsonContentType) {
  Environment environment = process_environment();
  const std::string given = address.empty() ? environment["KVROUTE_CONTROL"] : address;
  try {
    url_ =
        given.empty() ? ControlConfig().listen : (parse_number(given) ? parse_listen_address(given) : parse_url(given));
  } catch (const UrlError& error) {
    throw InputError(fmt::format("--control: {}", error.what()));
  }
  if (token_env.empty()) return;
  const std::string_view token = trim(environment[token_env]);
  if (token.empty()) throw InputError("--token-env: that environment variable is not set");
  http::add_bearer(headers_, printable(token, token.size()));
}

bool ControlClient::is_kvroute() const {
  const http::Call request{&url_, "GET", "/v1/strategy", headers_, "", io::now() + std::chrono::seconds(5)};
  const http::Fetched reply = http::fetch_and_block(request, 1 << 20);
  return reply.ok() || reply.status == 401 || reply.status == 403;
}

Json ControlClient::call(std::string_view method, const std::string& route, const std::string& body) const {
  constexpr std::size_t kMaxReplyBytes = 256 << 20;
  const http::Call request{&url_, method, route, headers_, body, io::now() + std::chrono::seconds(30)};
  const http::Fetched reply = http::fetch_and_block(request, kMaxReplyBytes);
  Json answer = try_parse_json(reply.body);
  if (reply.ok() && answer.is_structured()) return answer;
  if (reply.status == 401)
    throw std::runtime_error("the router wants its control token; name its variable with --token-env");
  const std::string detail = text_at(answer, "detail");
  if (!detail.empty()) throw std::runtime_error(printable(detail, 1024));
  throw std::runtime_error(
      fmt::format("{} {}; name the router's control port with --control", url_.text(), reply.problem()));
}

}  // namespace kvroute
