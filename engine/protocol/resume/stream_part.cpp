#include "engine/protocol/resume/stream_part.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/protocol/stream_event.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kComparedBytes = 32;
constexpr std::string_view kBlank = " \t\r\n";
// A reply may end with so many tokens that give no text: the end of its reasoning, a line break, and its own end.
constexpr std::uint32_t kSilentEndTokens = 4;

// A delta usually has one token, and a token hardly ever has two words.
std::uint32_t fewest_tokens_in(std::string_view text) {
  std::uint32_t words = 0;
  for (std::size_t i = 0; i < text.size(); ++i) words += text[i] != ' ' && (i == 0 || text[i - 1] == ' ') ? 1 : 0;
  return std::max(words, 1U);
}

// Enough of a text's start to tell it from a refrain.
std::string_view head_of(std::string_view text) {
  std::size_t bytes = kComparedBytes;
  while (bytes < text.size() && text.find(text.substr(0, bytes), 1) != std::string_view::npos) bytes *= 2;
  return trim(text.substr(0, bytes));
}

// Whether the worker's next words would land in another line or column than it means, if it leaves out `unwritten`,
// which is the end of the white space that `text` ends with.
bool changes_line(std::string_view text, std::string_view unwritten) {
  const std::string_view blank = text.substr(text.find_last_not_of(kBlank) + 1);
  if (unwritten.empty() || blank.find('\n') == std::string_view::npos) return false;
  return unwritten.size() >= blank.size() || unwritten.find_first_not_of('\n') != std::string_view::npos;
}

template <class Buffer>
void free_memory(Buffer& buffer) {
  Buffer().swap(buffer);
}

}  // namespace

std::unique_ptr<StreamPart> StreamPart::make(const Origin& origin) {
  if (origin.request.api == Api::messages) return make_messages_part(origin);
  return origin.request.api == Api::responses ? make_responses_part(origin) : make_chat_part(origin);
}

StreamPart::StreamPart(const Origin& origin)
    : request_(origin.request), earlier_(origin.earlier), seam_(origin.seam), so_far_(earlier_) {
  so_far_.tokens = given();
  if (seam_ && (seam_->way != Seam::Way::by_ids || seam_->is_firm)) note_debts(seam_->way);
}

void StreamPart::note_debts(Seam::Way way) {
  const auto owed = [&](Channel channel) {
    const std::string_view all = earlier_.words(channel);
    if (way == Seam::Way::replay) return all;
    return all.substr(way == Seam::Way::by_ids ? earlier_.firm_words(channel).size()
                                               : std::min(all.size(), earlier_.stem().size()));
  };
  owed_reasoning_ = owed(Channel::reasoning);
  owed_text_ = owed(Channel::text);
  // Ahead of the first word of reasoning, the template has white space of its own.
  if (!owed_reasoning_.empty() && (way == Seam::Way::replay || owed_reasoning_ != earlier_.reasoning))
    so_far_.reasoning_tokens -=
        way == Seam::Way::replay ? so_far_.reasoning_tokens : std::min(so_far_.reasoning_tokens, so_far_.blank_tokens);
  so_far_.blank_bytes = so_far_.blank_tokens = 0;
}

void StreamPart::take(const StreamEvent& event) {
  if (is_cut_) return;
  if (event.error != nullptr) {
    const bool has_written = has_news_ || so_far_.tokens != given();
    is_cut_ = (is_kept_ && has_written && !event.error->is_clients_fault()) || (is_on_trial() && has_written);
    if (is_cut_) return;
    is_judged_ = true;
    stop_keeping();
  } else if (event.root.is_object() || event.is_done) {
    return read(event);
  } else if (event.has_data) {
    stop_keeping();
  }
  output_.append(event.text);
}

void StreamPart::release() {
  if (!held_.empty()) output_.append(held_);
  held_.clear();
}

// A later part keeps its words, since the events that close a block of the Responses API repeat them.
void StreamPart::stop_keeping() {
  release();
  is_kept_ = false;
  free_memory(held_);
  free_memory(so_far_.prompt_ids);
  free_memory(so_far_.reply_ids);
  if (!is_first()) return;
  free_memory(so_far_.reasoning);
  free_memory(so_far_.text);
}

std::size_t StreamPart::kept_bytes() const {
  const auto bytes_of = [](const Transcript& each) {
    return each.reasoning.capacity() + each.text.capacity() +
           sizeof(std::uint32_t) * (each.prompt_ids.capacity() + each.reply_ids.capacity());
  };
  return held_.capacity() + bytes_of(so_far_) + (is_first() ? 0 : bytes_of(earlier_));
}

bool StreamPart::is_spent() const { return given() != 0 && request_.max_tokens && given() >= *request_.max_tokens; }

void StreamPart::stray() { is_cut_ = has_strayed_ = true; }

void StreamPart::take_prompt_size(std::optional<std::uint32_t> tokens) {
  if (is_first()) so_far_.prompt_tokens = tokens;
  if (!seam_) return;
  if (seam_->way == Seam::Way::by_text && tokens && earlier_.prompt_tokens && *tokens > *earlier_.prompt_tokens)
    so_far_.tokens = seam_->given = *tokens - *earlier_.prompt_tokens;
  if (seam_->way == Seam::Way::by_ids && tokens != seam_->prompt_tokens && request_.api != Api::completions) stray();
}

std::string_view StreamPart::take_words(Channel channel, std::string_view words, std::uint32_t tokens) {
  if (is_spent() || is_cut_) return {};
  // Not every parser can tell from the prompt that the reasoning is still open, and would take its rest for the answer.
  const bool was_reasoning = goes_by(Seam::Way::by_ids) && earlier_.text.empty();
  has_reasoned_ = has_reasoned_ || channel == Channel::reasoning;
  if (was_reasoning && !has_reasoned_) {
    stray();
    return {};
  }
  if (tokens == 0) tokens = fewest_tokens_in(words);
  so_far_.tokens += tokens;
  // The marker that opens the reasoning is not counted with it.
  if (channel == Channel::reasoning)
    so_far_.reasoning_tokens += so_far_.reasoning_tokens == 0 ? fewest_tokens_in(words) : tokens;
  // Reasoning tends to end with a full stop and a line break, which can be one token.
  const bool is_blank =
      words.find_first_not_of(kBlank) == std::string_view::npos || (channel == Channel::reasoning && words == ".\n");
  if (!is_blank || channel != so_far_.last_channel()) so_far_.blank_bytes = so_far_.blank_tokens = 0;
  so_far_.blank_tokens += is_blank ? tokens : 0;
  so_far_.blank_bytes += is_blank ? words.size() : 0;
  if (!is_first()) words = without_repetition(channel, words);
  if (words.empty()) return {};
  if (channel == Channel::reasoning && !so_far_.text.empty()) {
    if (is_on_trial()) stray();
    if (!is_cut_) stop_keeping();
  }
  if (is_kept_ || !is_first()) so_far_.words(channel).append(words);
  has_news_ = true;
  if (is_first()) return words;
  if (channel == Channel::text && has_stop_across_seam(words.size())) {
    is_cut_ = is_judged_ = true;
    stop_keeping();
  }
  judge(false);
  return is_cut_ ? std::string_view() : words;
}

void StreamPart::take_call() {
  has_news_ = true;
  judge(true);
}

void StreamPart::take_end(std::uint32_t written) {
  // A parser that cannot start in the middle of a reply swallows the rest of it.
  const bool is_mute = !has_news_ && written > kSilentEndTokens && !goes_by(Seam::Way::replay);
  if (is_on_trial() && is_mute && request_.stops.empty()) return stray();
  has_news_ = true;
  judge(true);
}

std::string_view StreamPart::without_repetition(Channel channel, std::string_view words) {
  std::string_view& owed = channel == Channel::text ? owed_text_ : owed_reasoning_;
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(words, owed).in1 - words.begin());
  owed.remove_prefix(same);
  const bool is_early = channel == Channel::text && !owed_reasoning_.empty();
  if (same == words.size() && !is_early) return {};
  if (goes_by(Seam::Way::replay) ? is_early || !owed.empty()
                                 : channel == Channel::text && changes_line(earlier_.text, owed))
    stray();
  owed = {};
  return is_cut_ ? std::string_view() : words.substr(same);
}

// The engine looks for stop strings only in what it has written itself, so it would write on past this one.
bool StreamPart::has_stop_across_seam(std::size_t new_bytes) const {
  const std::size_t seam = earlier_.text.size();
  return std::ranges::any_of(request_.stops, [&](const std::string& stop) {
    if (so_far_.text.size() - seam - new_bytes + 1 >= stop.size()) return false;
    const std::size_t reach = stop.size() - 1, start = seam - std::min(reach, seam);
    return std::string_view(so_far_.text).substr(start, seam - start + reach).find(stop) != std::string_view::npos;
  });
}

void StreamPart::judge(bool has_ended) {
  if (!is_on_trial() || is_cut_) return;
  if (goes_by(Seam::Way::replay) && !(owed_reasoning_.empty() && owed_text_.empty())) return stray();
  const bool has_last_message = goes_by(Seam::Way::by_text) && request_.api != Api::completions;
  is_judged_ = !has_last_message || !may_have_begun_again(has_ended);
}

// An engine that does not continue a last message writes the reply from its start. A text that repeats itself anyway,
// as in a loop, has its start more than twice: a long start, or a short one at even distances.
bool StreamPart::may_have_begun_again(bool has_ended) {
  const std::string_view head = head_of(trim(earlier_.text));
  const std::string_view own = trim(std::string_view(so_far_.text).substr(earlier_.text.size()));
  if (!own.starts_with(head)) return head.starts_with(own) && !has_ended;
  const std::string& joined = so_far_.text;
  const std::size_t first = joined.find(head), second = joined.find(head, first + 1),
                    third = joined.find(head, second + 1);
  if (third != std::string::npos && (head.size() >= kComparedBytes || third - second == second - first)) return false;
  if (has_ended || own.size() >= head.size() + kComparedBytes) stray();
  return true;
}

void StreamPart::mend_usage(Json& usage, const std::string& input, const std::string& output) const {
  if (!member(usage, input + "_tokens").is_number_unsigned() || !member(usage, output + "_tokens").is_number_unsigned())
    return;
  const auto read = usage[input + "_tokens"].get<std::uint64_t>();
  const std::uint64_t prompt = earlier_.prompt_tokens.value_or(read - std::min<std::uint64_t>(read, given()));
  const std::uint64_t written = given() + (is_spent() ? 0 : usage[output + "_tokens"].get<std::uint64_t>());
  usage[input + "_tokens"] = prompt;
  usage[output + "_tokens"] = written;
  usage["total_tokens"] = prompt + written;
  if (member(member(usage, input + "_tokens_details"), "cached_tokens") > prompt)
    usage[input + "_tokens_details"]["cached_tokens"] = prompt;
  if (member(member(usage, output + "_tokens_details"), "reasoning_tokens").is_number() && given() != 0)
    usage[output + "_tokens_details"]["reasoning_tokens"] = so_far_.reasoning_tokens;
}

}  // namespace kvroute
