#include "engine/protocol/multipart.hpp"

#include <cstring>
#include <string>

#include "base/text.hpp"

namespace kvroute {
namespace {

// The value of `name` in a header such as `form-data; name="model"`.
std::optional<std::string_view> parameter(std::string_view header, std::string_view name) {
  for (const std::string_view piece : split(header, ';')) {
    const std::size_t equals = piece.find('=');
    if (equals == std::string_view::npos || !equals_ignoring_case(trim(piece.substr(0, equals)), name)) continue;
    const std::string_view value = trim(piece.substr(equals + 1));
    const bool is_quoted = value.size() >= 2 && value.starts_with('"') && value.ends_with('"');
    return is_quoted ? value.substr(1, value.size() - 2) : value;
  }
  return std::nullopt;
}

bool is_called(std::string_view headers, std::string_view name) {
  for (const std::string_view line : split(headers, '\n')) {
    if (starts_ignoring_case(line, "content-disposition:")) return parameter(line, "name") == name;
  }
  return false;
}

// In linear time, whatever an uploaded file holds.
std::size_t find_in(std::string_view text, std::string_view wanted) {
  const void* found = ::memmem(text.data(), text.size(), wanted.data(), wanted.size());
  return found == nullptr ? std::string_view::npos
                          : static_cast<std::size_t>(static_cast<const char*>(found) - text.data());
}

}  // namespace

std::optional<std::string_view> form_boundary(std::string_view content_type) {
  if (!starts_ignoring_case(content_type, "multipart/form-data")) return std::nullopt;
  return parameter(content_type, "boundary").value_or("");
}

std::optional<std::string_view> form_field(std::string_view body, std::string_view boundary, std::string_view name) {
  constexpr std::size_t kMaxHeaderBytes = 16 << 10;
  const std::string delimiter = "\r\n--" + std::string(boundary);
  std::optional<std::string_view> value;
  for (std::size_t end = find_in(body, delimiter); end != std::string_view::npos; end = find_in(body, delimiter)) {
    const std::string_view part = body.substr(0, end);
    body.remove_prefix(end + delimiter.size());
    const std::size_t blank_line = part.substr(0, kMaxHeaderBytes).find("\r\n\r\n");
    if (blank_line != std::string_view::npos && is_called(part.substr(0, blank_line), name))
      value = part.substr(blank_line + 4);
  }
  return value;
}

std::string with_form_field(std::string_view body, std::string_view boundary, std::string_view name,
                            std::string_view value) {
  std::string edited(body);
  if (const std::optional<std::string_view> old = form_field(body, boundary, name))
    edited.replace(old->data() - body.data(), old->size(), value);
  return edited;
}

}  // namespace kvroute
