#include "engine/protocol/whole_reply_decoder.hpp"

#include "base/text.hpp"
#include "engine/protocol/dialect.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

// SGLang's `meta_info` can hold log-probabilities.
constexpr std::size_t kMaxKeptBytes = 1 << 20;
constexpr std::size_t kLongestSpotted = 24;

bool is_wanted(std::string_view quoted_key) {
  return is_among(quoted_key,
                  {R"("id")", R"("usage")", R"("metrics")", R"("timings")", R"("meta_info")", R"("stop_reason")",
                   R"("type")", R"("status")", R"("incomplete_details")", R"("error")", R"("duration")", R"("meta")",
                   R"("metadata")", R"("output_file_id")", R"("error_file_id")", R"("_cacheroute_meta")"});
}

}  // namespace

void WholeReplyDecoder::end_member() {
  if (wanted_ && has_key_) kept_.append(kept_.empty() ? "" : ",").append(member_);
  member_.clear();
  wanted_ = true;
  has_key_ = is_in_choices_ = false;
}

void WholeReplyDecoder::end_object() {
  end_member();
  depth_ = 0;
  if (!is_list_) return;
  ReplyFacts part = facts_of_kept();
  add_counts(listed_.usage, part.usage);
  listed_.weights_version = std::move(part.weights_version);
  kept_.clear();
}

// It is given what stands directly in each choice.
void WholeReplyDecoder::spot_cut(char c) {
  if (!in_string_ && (c == ',' || c == '}')) return recent_.clear();
  if (recent_.size() == kLongestSpotted || (!in_string_ && kJsonSpace.find(c) != std::string_view::npos)) return;
  recent_ += c;
  if (recent_ == R"("finish_reason":"abort")") cut_ = Cut::aborted;
  if (recent_ == R"("finish_reason":"error")") cut_ = Cut::failed;
}

void WholeReplyDecoder::take(std::string_view piece) {
  for (std::size_t i = 0; i < piece.size(); ++i) {
    const bool is_in_choice = is_in_choices_ && depth_ == 3;
    if (in_string_ && !wanted_ && !escaped_ && !(is_in_choice && recent_.size() < kLongestSpotted)) {
      // Leap to the next quote, which an odd row of backslashes escapes.
      const std::size_t next = std::min(piece.find('"', i), piece.size());
      std::size_t backslashes = 0;
      while (next - backslashes > i && piece[next - backslashes - 1] == '\\') ++backslashes;
      escaped_ = backslashes % 2 == 1;
      if (next == piece.size()) return;
      i = next;
    }
    const char c = piece[i];
    if (is_in_choice) spot_cut(c);
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
    } else if (c == '"') {
      in_string_ = true;
    } else if (c == '[' && depth_ == 0) {
      is_list_ = true;
    } else if (c == '{' || c == '[') {
      if (++depth_ == 1) continue;
    } else if (depth_ == 1 && c == '}') {
      end_object();
    } else if (depth_ == 1 && c == ',') {
      end_member();
      continue;
    } else if (depth_ > 1 && (c == '}' || c == ']')) {
      --depth_;
    } else if (depth_ == 1 && c == ':' && !has_key_) {
      has_key_ = true;
      is_in_choices_ = trim(member_) == R"("choices")";
      wanted_ = wanted_ && is_wanted(trim(member_));
    }
    wanted_ = wanted_ && kept_.size() + member_.size() < kMaxKeptBytes;
    if (wanted_ && depth_ != 0) member_ += c;
  }
}

ReplyFacts WholeReplyDecoder::facts() const {
  if (!is_list_) return facts_of_kept();
  ReplyFacts facts = listed_;
  facts.cut = cut_;
  return facts;
}

ReplyFacts WholeReplyDecoder::facts_of_kept() const {
  ReplyFacts facts{.cut = cut_};
  if (kept_.empty()) return facts;
  std::string object;
  object.reserve(kept_.size() + 2 + simdjson::SIMDJSON_PADDING);
  const JsonBody json(object.append("{").append(kept_).append("}"));
  if (!json.error()) dialect_of(api_).read_facts(json.root(), facts);
  return facts;
}

}  // namespace kvroute
