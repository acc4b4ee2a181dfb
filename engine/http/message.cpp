#include "engine/http/message.hpp"

#include <ostream>  // Boost 1.81's status.hpp needs it first.

#include <algorithm>
#include <boost/beast/http/status.hpp>
#include <charconv>

#include "base/text.hpp"

namespace kvroute::http {

void add_header(std::string& lines, std::string_view name, std::string_view value) {
  // In one step, and with room for the next few.
  const std::size_t start = lines.size();
  if (start == 0) lines.reserve(240);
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

void Headers::forward(std::string& lines, bool (*drop)(std::string_view name)) const {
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

std::optional<std::string_view> Head::query_value(std::string_view key) const {
  std::optional<std::string_view> last;
  for (const std::string_view pair : split(query().substr(query().empty() ? 0 : 1), '&')) {
    const std::size_t equals = std::min(pair.find('='), pair.size());
    if (pair.substr(0, equals) == key) last = pair.substr(std::min(equals + 1, pair.size()));
  }
  return last;
}

std::string percent_decoded(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned byte = 0;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr == &text[i + 1] + 2;
    out += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return out;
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
