#pragma once

#include "engine/protocol/continuation.hpp"
#include "engine/protocol/stream_decoder.hpp"

namespace kvroute {

// One worker's part of a stream that can be resumed. It keeps what the worker has written, and edits the events so that
// the parts read as one stream: with one id, one opening chunk, the usage of the whole, and none of our token ids.
class StreamPart final : public EventReader {
 public:
  // `earlier` is empty for the first part. It must not change while this one takes events.
  StreamPart(const Continuable& request, const Transcript& earlier, bool is_first, bool got_ids);

  void take(std::string_view event, const std::optional<std::string>& data, const StreamError* error) override;
  // The events for the client. Clear it when they have been sent.
  std::string& output() { return output_; }

  // Whether the stream could go on elsewhere from here. It cannot once it has had a tool call or reasoning.
  bool is_kept() const { return is_kept_; }
  void stop_keeping();
  std::size_t kept_bytes() const { return own_.text.capacity() + sizeof(std::uint32_t) * own_.ids.capacity(); }
  // The worker has reported a failure after its first token, and the client has not been told.
  bool is_cut() const { return is_cut_; }
  // An engine that does not continue a last message writes the reply from its start. So nothing goes out while the
  // text is that of the reply's start, and if that turns out to be the cause, the part is cut.
  bool is_on_trial() const { return !head_.empty(); }
  bool has_begun_again() const { return has_begun_again_; }
  bool has_finish_reason() const { return own_.has_finish_reason; }

  // The earlier parts and this one.
  Transcript whole() const;

 private:
  struct Chunk;

  // Returns what the client gets of the chunk's text.
  std::string_view keep(const Chunk& chunk);
  bool has_stop_across_seam(std::size_t new_bytes) const;
  void judge_start(bool has_ended);
  std::string_view without_repetition(std::string_view text);
  void append_as_continuation(const std::string& data, std::string_view text);
  std::uint32_t earlier_tokens() const { return earlier_.tokens - (is_exact_ ? 0 : earlier_.blank_tokens); }

  const Continuable& request_;
  const Transcript& earlier_;
  const bool is_first_;
  bool is_exact_;           // The worker goes on from the earlier parts' token ids.
  std::string_view blank_;  // The end of the earlier text that it was not given, and may write again.
  std::string_view head_;   // Of the earlier text, while this part is on trial.
  bool has_begun_again_ = false;
  Transcript own_;                   // Its tokens include those that were written again.
  std::size_t written_ids_ = 0;      // Those of `own_.ids` up to the last that gave text.
  std::uint32_t silent_tokens_ = 0;  // Those that have come since.
  bool has_text_ = false;
  bool ends_on_character_ = true;
  bool is_kept_ = true;
  bool is_cut_ = false;
  std::string output_;
};

}  // namespace kvroute
