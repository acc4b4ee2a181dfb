#pragma once

#include "engine/protocol/api_error.hpp"
#include "engine/protocol/reply_facts.hpp"

namespace kvroute {

class Dialect;

// A failure that a worker reports as an event, under status 200.
struct StreamError {
  unsigned status = 500;  // What it would have been, had the stream not begun.

  bool is_clients_fault() const { return status >= 400 && status < 500 && status != 408 && status != 429; }
};

// Is given each whole event of a stream, in order.
class EventReader {
 public:
  virtual ~EventReader() = default;
  // `error` is null until the stream has reported one.
  virtual void take(std::string_view event, const std::optional<std::string>& data, const StreamError* error) = 0;
};

// Cuts a stream of server-sent events into whole events, and follows their meaning in one API. Where the bytes were cut
// makes no difference.
class StreamDecoder {
 public:
  explicit StreamDecoder(Api api, EventReader* reader = nullptr);

  // Reads the chunk that holds nothing but usage, and leaves it out of the events.
  void hide_usage() { hides_usage_ = true; }

  // Append what arrives to this, and then call decode().
  std::string& buffer() { return buffer_; }
  void decode();
  // The HTTP message has ended. If it was `framed`, by a length or a last chunk, a last event may lack its blank line.
  // Returns whether the stream is whole, as opposed to cut off.
  bool decode_end(bool framed);

  // The bytes of the whole events since the last drop_events().
  std::string_view events() const { return std::string_view(buffer_).substr(0, event_start_); }
  void drop_events();

  // Before its end or its first error.
  std::uint32_t token_events() const { return token_events_; }
  // Clients stop reading at the end event, ahead of the end of the HTTP message.
  bool has_ended() const { return has_ended_; }
  const std::optional<StreamError>& error() const { return error_; }
  const ReplyFacts& facts() const { return facts_; }

  // What tells this API's clients that the stream has broken here.
  std::string error_events(const ApiError& error) const;

 private:
  // Returns false if its data is JSON that has been cut off.
  bool decode_event(std::string_view event);
  struct Fields;
  bool follow(const Fields& fields);

  const Dialect& dialect_;
  EventReader* reader_;
  std::string buffer_;
  std::size_t event_start_ = 0;
  std::size_t line_start_ = 0;
  std::size_t searched_ = 0;  // For the end of that line.
  std::uint32_t token_events_ = 0;
  bool has_ended_ = false;
  bool hides_usage_ = false;
  bool is_hidden_ = false;  // The last event.
  std::optional<StreamError> error_;
  ReplyFacts facts_;
};

}  // namespace kvroute
