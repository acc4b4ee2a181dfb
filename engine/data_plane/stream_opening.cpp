#include "engine/data_plane/stream_opening.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kBytesToTell = 24;

StreamOpening::Kind kind_of(std::string_view line) {
  using enum StreamOpening::Kind;
  for (const std::string_view start : {R"(data:{"error")", R"(data:{"object":"error")", "error:", "event:error"}) {
    if (line.starts_with(start)) return error;
  }
  for (const std::string_view start : {":", "event:", "id:", "retry:"}) {
    if (line.starts_with(start)) return not_yet;
  }
  return line.empty() ? not_yet : token;
}

}  // namespace

StreamOpening::Kind StreamOpening::take(std::string_view piece) {
  for (std::size_t i = 0; i < piece.size() && kind_ == Kind::not_yet; ++i) {
    const bool ends_line = piece[i] == '\n' || piece[i] == '\r';
    if (!ends_line && piece[i] != ' ' && line_.size() < kBytesToTell) line_ += piece[i];
    if (ends_line || line_.size() == kBytesToTell) kind_ = kind_of(line_);
    if (ends_line) line_.clear();
  }
  return kind_;
}

}  // namespace kvroute
