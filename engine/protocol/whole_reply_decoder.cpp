#include "engine/protocol/whole_reply_decoder.hpp"

#include "base/text.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

// SGLang's `meta_info` can hold log-probabilities.
constexpr std::size_t kMaxKeptBytes = 1 << 20;

bool is_wanted(std::string_view quoted_key) {
  return is_among(quoted_key,
                  {R"("id")", R"("usage")", R"("metrics")", R"("timings")", R"("meta_info")", R"("stop_reason")",
                   R"("output_file_id")", R"("error_file_id")", R"("_cacheroute_meta")"});
}

}  // namespace

void WholeReplyDecoder::end_member() {
  if (wanted_ && has_key_) kept_.append(kept_.empty() ? "" : ",").append(member_);
  member_.clear();
  wanted_ = true;
  has_key_ = false;
}

void WholeReplyDecoder::take(std::string_view piece) {
  for (std::size_t i = 0; i < piece.size(); ++i) {
    if (in_string_ && !wanted_ && !escaped_) {
      // Leap to the next quote, which an odd row of backslashes escapes.
      const std::size_t next = std::min(piece.find('"', i), piece.size());
      std::size_t backslashes = 0;
      while (next - backslashes > i && piece[next - backslashes - 1] == '\\') ++backslashes;
      escaped_ = backslashes % 2 == 1;
      if (next == piece.size()) return;
      i = next;
    }
    const char c = piece[i];
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
    } else if (c == '"') {
      in_string_ = true;
    } else if (c == '{' || c == '[') {
      if (++depth_ == 1) continue;
    } else if (depth_ == 1 && (c == ',' || c == '}')) {
      end_member();
      continue;
    } else if (depth_ > 1 && (c == '}' || c == ']')) {
      --depth_;
    } else if (depth_ == 1 && c == ':' && !has_key_) {
      has_key_ = true;
      wanted_ = wanted_ && is_wanted(trim(member_));
    }
    wanted_ = wanted_ && kept_.size() + member_.size() < kMaxKeptBytes;
    if (wanted_ && depth_ != 0) member_ += c;
  }
}

ReplyFacts WholeReplyDecoder::facts() const {
  ReplyFacts facts;
  if (kept_.empty()) return facts;
  std::string object;
  object.reserve(kept_.size() + 2 + simdjson::SIMDJSON_PADDING);
  const JsonBody json(object.append("{").append(kept_).append("}"));
  if (!json.error()) dialect_of(api_).read_facts(json.root(), facts);
  return facts;
}

}  // namespace kvroute
