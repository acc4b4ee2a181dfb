#pragma once

#include "engine/pipeline/relay.hpp"

namespace kvroute {

// All that goes to one client. It outlives attempts: until a worker's reply is committed, the client has had nothing,
// and the sink only keeps the best answer to fall back on.
class ReplySink {
 public:
  explicit ReplySink(Transaction& txn) : txn_(txn) { add_header("x-request-id", txn.request_id); }

  // A response header. Those that are added during an attempt last until the next begins.
  void add_header(std::string_view name, std::string_view value) { http::add_header(headers_, name, value); }
  void begin_attempt(const Leg& last);

  // An outage is the failure of a worker that may have the stored response which the request needs.
  enum class Cause { other, outage };
  void keep_fallback(http::Response response, Cause cause);
  void keep_fallback(const ApiError& error, Cause cause = Cause::other);
  void drop_fallback() { fallback_.reset(); }
  bool has_fallback() const { return fallback_.has_value(); }
  // A worker's own answer has the code "worker_error".
  unsigned fallback_status() const { return fallback_ ? fallback_->status : 0; }
  std::string_view fallback_code() const { return fallback_code_; }
  // Whether the fallback says that the workers are down or full, and not that the request is at fault.
  bool is_fleets_failure() const {
    return fallback_ && (fallback_->status == 429 || fallback_->status >= 500 || has_seen_outage());
  }
  bool has_seen_outage() const { return cause_ == Cause::outage; }

  // Sends what the API's clients take for a sign of life, and before the first the head of a stream. From then on, a
  // fallback goes out as an error event.
  io::Task<> keep_alive();
  // Sends the client all of an opened reply but its end. Another attempt can follow only to resume it.
  io::Task<> commit(std::unique_ptr<Relay> relay, Reservation& reservation);
  // Null unless a reply is committed.
  const Relay* relay() const { return relay_.get(); }
  // Sends the end of the committed reply, or else the fallback.
  io::Task<> send_end();

 private:
  io::Task<> send_fallback();
  void keep_response(http::Response response, Cause cause);
  std::string headers() const;
  void begin_stream();
  LateError as_events(const http::Response& fallback) const;

  Transaction& txn_;
  std::string headers_;
  std::size_t lasting_header_bytes_ = 0;
  std::optional<http::Response> fallback_;
  std::optional<ApiError> error_;  // That the fallback was made of.
  std::string fallback_type_;
  std::string_view fallback_code_;
  Cause cause_ = Cause::other;
  std::unique_ptr<Relay> relay_;
};

// The message in the body of a worker's error, or else one with its status.
std::string message_of(const http::Response& error);

}  // namespace kvroute
