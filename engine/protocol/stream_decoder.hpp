#pragma once

#include <map>
#include "engine/protocol/api_error.hpp"
#include "engine/protocol/reply_facts.hpp"

namespace kvroute {

class Dialect;
struct StreamEvent;

// A failure that a worker reports as an event, under status 200.
struct StreamError {
  unsigned status = 500;  // What it would have been, had the stream not begun.
  std::string message;

  bool is_clients_fault() const { return status >= 400 && status < 500 && status != 408 && status != 429; }
};

// Is given each whole event of a stream, in order.
class EventReader {
 public:
  virtual ~EventReader() = default;
  virtual void take(const StreamEvent& event) = 0;
};

// Cuts a stream of server-sent events into whole events, and follows their meaning in one API. Where the bytes were cut
// makes no difference.
class StreamDecoder {
 public:
  struct Options {
    bool hides_usage = false;           // It leaves out the chunk that holds nothing but usage.
    bool hides_running_usage = false;   // It sets the usage in other chunks to null.
    bool needs_some_input = false;      // See with_some_input().
    bool counts_text = false;           // For written_tokens().
    std::function<bool(Cut)> is_break;  // Without it, each is. From such an event on, all is left out.
  };

  explicit StreamDecoder(Api api, EventReader* reader = nullptr) : StreamDecoder(api, reader, Options()) {}
  StreamDecoder(Api api, EventReader* reader, Options options);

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
  // An estimate, for a stream that ends ahead of its usage. One event can hold many.
  std::uint32_t written_tokens() const { return std::max(written_tokens_, token_events_); }
  // The engine has cut the reply off, and the events do not say so.
  bool is_cut() const { return is_cut_; }
  // The same has been learned otherwise. It takes the end event back, which must not have been dropped.
  void revoke_end();
  // Clients stop reading at the end event, ahead of the end of the HTTP message.
  bool has_ended() const { return has_ended_; }
  const std::optional<StreamError>& error() const { return error_; }
  const ReplyFacts& facts() const { return facts_; }

 private:
  std::string_view last_event() const {
    return std::string_view(buffer_).substr(event_start_, line_start_ - event_start_);
  }
  void replace_last_event(const std::string& with);
  // Returns false if its data is JSON that has been cut off.
  bool decode_event(std::string_view text);
  struct Fields;
  bool follow(const Fields& fields, const StreamEvent& event);
  void read_facts(const StreamEvent& event);

  const Dialect& dialect_;
  EventReader* reader_;
  Options options_;
  bool has_parts_;
  std::string buffer_;
  std::size_t event_start_ = 0;
  std::size_t line_start_ = 0;
  std::size_t searched_ = 0;  // For the end of that line.
  std::uint32_t token_events_ = 0;
  bool has_ended_ = false;
  std::uint32_t written_tokens_ = 0;
  std::size_t end_start_ = 0;  // Of the end event.
  bool is_cut_ = false;
  bool is_hidden_ = false;  // The last event, as is the next.
  bool has_running_usage_ = false;
  std::map<std::uint32_t, Usage> parts_;  // By their index, where each has counts of its own.
  std::optional<StreamError> error_;
  ReplyFacts facts_;
};

}  // namespace kvroute
