#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute::http {

// Appends "name: value\r\n". Neither may hold a line break.
void add_header(std::string& lines, std::string_view name, std::string_view value);

// Header fields in their order and spelling. Names are compared without regard to case.
class Headers {
 public:
  void add(std::string_view name, std::string_view value);
  void clear();
  std::optional<std::string_view> find(std::string_view name) const;
  // Calls `visit` with each name and value.
  void for_each(const auto& visit) const {
    for (const Field& field : fields_) visit(name(field), value(field));
  }
  // Appends those that a proxy passes on, less the ones that `drop` names. Framing and hop-by-hop fields stay behind.
  void forward(std::string& lines, const std::function<bool(std::string_view name)>& drop) const;

 private:
  struct Field {
    std::uint32_t offset, name_size, value_size;
  };
  std::string_view name(const Field& field) const { return {text_.data() + field.offset, field.name_size}; }
  std::string_view value(const Field& field) const {
    return {text_.data() + field.offset + field.name_size, field.value_size};
  }

  std::string text_;
  std::vector<Field> fields_;
};

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names);
// Whether the header carries a client's secret.
bool is_credential(std::string_view name);

// The start line and headers of a request or a response.
struct Head {
  std::string method;
  std::string target;
  unsigned status = 0;
  std::string reason;
  bool http11 = true;
  bool keep_alive = false;
  std::optional<std::uint64_t> content_length;
  Headers headers;

  // The target without its query or a trailing slash.
  std::string_view path() const;
  // From the '?' on, or empty.
  std::string_view query() const;
  std::optional<std::string> query_value(std::string_view key) const;
};

// A whole response of our own.
struct Response {
  unsigned status = 200;
  std::string body;
  std::string headers;  // Lines from add_header.
  std::string_view content_type = "application/json";
};

std::string_view reason_phrase(unsigned status);
// Appends an Authorization header, unless `token` is empty.
void add_bearer(std::string& lines, std::string_view token);
// What follows "Bearer " in the Authorization header; empty if that is not there.
std::string_view bearer_token(const Headers& headers);

}  // namespace kvroute::http
