#include "engine/http/message.hpp"

#include <ostream>  // Boost 1.81's status.hpp needs it first.

#include <algorithm>
#include <boost/beast/http/status.hpp>

#include "base/text.hpp"
#include "base/url.hpp"

namespace kvroute::http {

void add_header(std::string& lines, std::string_view name, std::string_view value) {
  // In one step, and with room for the next few.
  const std::size_t start = lines.size();
  if (start == 0) lines.reserve(360);
  lines.resize(start + name.size() + value.size() + 4);
  char* out = lines.data() + start;
  for (const std::string_view part : {name, std::string_view(": "), value, std::string_view("\r\n")})
    out += part.copy(out, part.size());
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view each) { return equals_ignoring_case(name, each); });
}

bool is_credential(std::string_view name) {
  return is_one_of(name, {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"});
}

void Headers::add(std::string_view name, std::string_view value) {
  fields_.push_back({static_cast<std::uint32_t>(text_.size()), static_cast<std::uint32_t>(name.size()),
                     static_cast<std::uint32_t>(value.size())});
  text_.append(name).append(value);
}

void Headers::clear() {
  text_.clear();
  fields_.clear();
}

std::optional<std::string_view> Headers::find(std::string_view name) const {
  for (const Field& field : fields_) {
    if (equals_ignoring_case(this->name(field), name)) return value(field);
  }
  return std::nullopt;
}

void Headers::forward(std::string& lines, const std::function<bool(std::string_view name)>& drop) const {
  const std::string_view connection = find("connection").value_or("keep-alive");
  const auto named = connection == "keep-alive" ? std::vector<std::string_view>() : split(connection, ',');
  for (const Field& field : fields_) {
    const std::string_view key = name(field);
    const bool hop_by_hop =
        is_one_of(key, {"connection", "keep-alive", "transfer-encoding", "content-length", "host", "expect", "te",
                        "trailer", "upgrade", "proxy-connection", "proxy-authorization", "proxy-authenticate"}) ||
        std::ranges::any_of(named, [&](std::string_view each) { return equals_ignoring_case(key, each); });
    if (!hop_by_hop && !drop(key)) add_header(lines, key, value(field));
  }
}

std::string_view Head::path() const {
  std::string_view path = std::string_view(target).substr(0, target.find('?'));
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

std::string_view Head::query() const {
  return std::string_view(target).substr(std::min(target.find('?'), target.size()));
}

std::optional<std::string> Head::query_value(std::string_view key) const {
  return query().empty() ? std::nullopt : kvroute::query_value(query().substr(1), key);
}

void add_bearer(std::string& lines, std::string_view token) {
  if (!token.empty()) add_header(lines, "Authorization", "Bearer " + std::string(token));
}

std::string_view bearer_token(const Headers& headers) {
  const std::string_view header = headers.find("authorization").value_or("");
  return equals_ignoring_case(header.substr(0, 7), "bearer ") ? trim(header.substr(7)) : std::string_view();
}

std::string_view reason_phrase(unsigned status) {
  const auto phrase = boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(status));
  return {phrase.data(), phrase.size()};
}

}  // namespace kvroute::http
