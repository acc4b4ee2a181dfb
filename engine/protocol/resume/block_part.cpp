#include "engine/protocol/resume/block_part.hpp"

namespace kvroute {

void BlockPart::append_event(std::string& out, const Json& event) {
  out.append("event: ").append(text_at(event, "type")).append("\ndata: ").append(to_text(event)).append("\n\n");
}

void BlockPart::read(const StreamEvent& event) {
  using enum Meaning::Kind;
  const Meaning meaning = event.is_done ? Meaning{end} : meaning_of(event);
  if (meaning.kind == keep_alive) {
    output().append(event.text);
    return;
  }
  if (!is_in_rest_ && begins_rest(meaning)) {
    is_in_rest_ = true;
    if (meaning.kind == end) take_end(meaning.written.value_or(0));
    if (meaning.kind != end) take_call();
    // The stop of the client's open block is written ahead of the rest, and this would come after it.
    if (meaning.kind == foreign && !is_first() && own_channel_) cut();
    if (is_cut()) return;
    if (meaning.kind != call && meaning.kind != end) stop_keeping();
  }
  if (is_first()) return pass_on(event, meaning);
  if (is_in_rest_) return continue_rest(event, meaning);
  if (meaning.kind == words) continue_words(meaning);
}

bool BlockPart::begins_rest(const Meaning& meaning) {
  using enum Meaning::Kind;
  if (meaning.kind != start) return meaning.kind == call || meaning.kind == end || meaning.kind == foreign;
  const std::optional<Channel> before = std::exchange(own_channel_, meaning.channel);
  return before && *before >= meaning.channel;
}

void BlockPart::pass_on(const StreamEvent& event, const Meaning& meaning) {
  const bool has_words = meaning.kind == Meaning::Kind::words && !meaning.words.empty();
  if (is_in_rest_ || (!has_words && meaning.kind != Meaning::Kind::opening)) {
    held().append(event.text);
    return;
  }
  if (has_words && is_kept()) {
    if (so_far().words(meaning.channel).empty()) so_far().block = count_of(event.root[index_key()]).value_or(0);
    release();
  }
  note_sent(event, meaning);
  if (has_words) take_words(meaning.channel, meaning.words, 0);
  output().append(event.text);
}

void BlockPart::continue_words(const Meaning& meaning) {
  if (meaning.words.empty()) return;
  const bool had_block = !so_far().empty();
  const Channel open = so_far().last_channel();
  const std::string_view words = take_words(meaning.channel, meaning.words, 0);
  if (words.empty()) return;
  if (had_block && open != meaning.channel) {
    write_stop(output(), open, false);
    ++so_far().block;
  }
  if (!had_block || open != meaning.channel) write_start(output(), meaning.channel);
  write_words(output(), meaning.channel, words);
}

void BlockPart::continue_rest(const StreamEvent& event, const Meaning& meaning) {
  if (event.is_done) {
    held().append(event.text);
    return;
  }
  const bool has_block = !so_far().empty();
  if (!std::exchange(is_stopped_, true) && has_block)
    write_stop(held(), so_far().last_channel(),
               meaning.kind == Meaning::Kind::end && event.type.ends_with("incomplete"));
  Json reworded = try_parse_json(event.data);
  if (!reworded.is_object()) return;
  if (const std::optional<std::uint32_t> index = count_of(event.root[index_key()])) {
    if (!shift_) shift_ = (has_block ? so_far().block + 1 : 0) - static_cast<std::int64_t>(*index);
    reworded[index_key()] = *index + *shift_;
  }
  write_other(held(), reworded);
}

}  // namespace kvroute
