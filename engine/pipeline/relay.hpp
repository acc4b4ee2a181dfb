#pragma once

#include "engine/pipeline/transaction.hpp"
#include "engine/protocol/stream_decoder.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"

namespace kvroute {

// Passes a worker's reply on to the client as it arrives: a stream of events in whole events, and anything else in
// pieces. The next piece is not read until the client has taken the last, so a slow client slows the worker instead of
// filling a buffer.
class Relay {
 public:
  // `streamed` is whether the worker was asked for a stream.
  Relay(Transaction& txn, const Leg& leg, std::shared_ptr<http::Inbound> reply, bool streamed);

  // Reads a stream up to its first token, or up to 1 MiB of another reply, and sends nothing. Engines open a stream
  // long before its first token, and one that fails in between can still be replaced.
  io::Task<io::Fault> open(io::Cancel& cancel, Time first_token_by);
  // After open(): an error that the worker has reported ahead of any token.
  const StreamError* early_error() const;
  bool has_error_event() const { return events_ && events_->error(); }
  // The engine has ended the reply before the model did, and the client is not to take it for whole.
  bool is_aborted() const { return is_aborted_; }
  // Likewise, with the finish reason "error".
  bool has_failed() const { return has_failed_; }
  // After open(): it was to continue a reply, and has written something else.
  bool has_strayed() const { return part_ && part_->has_strayed(); }
  std::string_view held_events() const { return part_ ? part_->output() : events_->events(); }
  std::string_view held_piece() const { return piece_; }
  bool is_event_stream() const { return events_.has_value(); }

  unsigned status() const { return status_; }

  // Stops ahead of the reply's end, or where the reply breaks, and sets the reservation's result. So the booking can be
  // given back before the client has the end, and the client's next request sees the room.
  io::Task<> send_all_but_end(std::string router_headers, Reservation& reservation);
  const LegResult& result() const { return result_; }
  // After send_all_but_end(): the stream has broken, and may go on at another worker. If none takes it, call
  // send_end().
  bool awaits_continuation() const { return awaits_continuation_; }
  // After send_all_but_end(): the worker has given all of its reply, with no error event.
  bool is_whole() const;
  io::Task<> send_end();
  // Where the worker gave no count of its output, a stream's events stand for its tokens.
  ReplyFacts facts() const;
  // By the text of a stream.
  std::uint32_t written_tokens() const { return events_ ? events_->written_tokens() : 0; }
  // The tokens of the reply that other workers had written, which this one has counted as its prompt.
  std::uint32_t inherited_tokens() const { return inherited_tokens_; }

 private:
  enum class Until { end_is_next, end_is_sent };

  std::string& buffer() { return events_ ? events_->buffer() : piece_; }
  io::Fault decode(io::Fault fault);
  bool is_break(Cut cut) const;
  io::Fault decode_events(io::Fault fault);
  io::Task<> look_for_hidden_abort(io::Cancel& cancel);
  // Whether the worker has said its last, though some bytes may still follow.
  bool is_over() const { return events_ && (events_->has_ended() || events_->error()) && !(part_ && part_->is_cut()); }
  bool is_read_whole() { return fault_ == io::Fault::none && reply_->done(); }
  io::Task<> pump(Until until, io::Cancel& cancel, Reservation* reservation = nullptr);
  void note_break();
  Outcome outcome() const;

  Transaction& txn_;
  std::shared_ptr<const WorkerSpec> worker_;
  std::shared_ptr<http::Inbound> reply_;
  unsigned status_ = reply_->head().status;
  bool flows_;                           // Its pieces come over time, and are not held.
  std::unique_ptr<StreamPart> part_;     // If it is a stream of a kind that can be resumed.
  std::optional<StreamDecoder> events_;  // If it is a stream of events. Otherwise the next two are used.
  std::string piece_;
  WholeReplyDecoder whole_;
  std::size_t decoded_ = 0;            // Of `piece_`.
  io::Fault fault_ = io::Fault::none;  // One that came after the reply had begun.
  std::uint32_t inherited_tokens_ = txn_.resumption ? txn_.resumption->earlier_tokens() : 0;
  Engine engine_;
  std::string_view version_route_;
  std::optional<double> aborts_before_;
  bool may_hide_abort_ = false;  // Until the engine has been asked.
  bool is_aborted_ = false;
  bool has_failed_ = false;
  bool has_client_left_ = false;
  bool awaits_continuation_ = false;
  std::optional<std::string> closing_events_;  // Of a stream that has broken after its last token.
  LegResult result_;
};

// Whether a worker's header would clash with one of ours.
bool is_routers_header(std::string_view name, const Config& config);

ApiError shutdown_error();
ApiError abort_error(const WorkerSpec& worker);
ApiError worker_error(const WorkerSpec& worker, io::Fault fault);

}  // namespace kvroute
