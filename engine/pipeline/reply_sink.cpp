#include "engine/pipeline/reply_sink.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute {

void ReplySink::begin_attempt(const Leg& last) {
  if (lasting_header_bytes_ == 0) lasting_header_bytes_ = headers_.size();
  headers_.resize(lasting_header_bytes_);
  add_header("x-kvroute-worker", last.worker->id);
  add_header("x-kvroute-pool", last.pool);
  if (txn_.rule != nullptr) add_header("x-kvroute-model", printable(txn_.scan.request.model));
}

void ReplySink::keep_fallback(http::Response response, Cause cause) {
  if (txn_.exchange.status() != 0 && !response.content_type.starts_with("text/event-stream")) {
    const std::string message = text_at(member(try_parse_json(response.body), "error"), "message");
    return keep_fallback(
        ApiError{response.status, "worker_refused",
                 message.empty() ? fmt::format("The worker has answered {}.", response.status) : message},
        cause);
  }
  keep_response(std::move(response), cause);
  fallback_code_ = "worker_error";
}

void ReplySink::keep_fallback(const ApiError& error, Cause cause) {
  const Api api = txn_.route.api;
  keep_response(txn_.exchange.status() == 0 ? error.response(api)
                                            : http::Response{error.status, StreamDecoder(api).error_events(error)},
                cause);
  fallback_code_ = error.code;
}

io::Task<> ReplySink::keep_alive() {
  http::Exchange& exchange = txn_.exchange;
  if (exchange.status() == 0) {
    drop_fallback();
    exchange.begin(200, "OK",
                   "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nX-Accel-Buffering: no\r\n" +
                       headers_.substr(0, lasting_header_bytes_ != 0 ? lasting_header_bytes_ : headers_.size()),
                   std::nullopt);
  }
  const bool is_sent = co_await exchange.send(": waiting for room\n\n", false);
  if (!is_sent) txn_.cancel.request();
}

void ReplySink::keep_response(http::Response response, Cause cause) {
  fallback_type_ = response.content_type;
  response.content_type = fallback_type_;
  fallback_ = std::move(response);
  cause_ = cause;
}

io::Task<> ReplySink::commit(std::unique_ptr<Relay> relay, Reservation& reservation) {
  drop_fallback();
  relay_ = std::move(relay);
  RequestSummary& summary = txn_.summary;
  if (relay_->status() < 300) summary.attempts.back().first_token = txn_.age();
  if (!summary.first_token) summary.first_token = summary.attempts.back().first_token;
  return relay_->send_all_but_end(headers_, reservation);
}

// A fallback beside a committed reply comes from an internal error, and that reply is cut off.
io::Task<> ReplySink::send_end() { return relay_ && !fallback_ ? relay_->send_end() : send_fallback(); }

io::Task<> ReplySink::send_fallback() {
  if (txn_.is_cut_off) keep_fallback(shutdown_error());
  // A request that could not be parsed has cost no worker anything, and is answered even if its client has stopped
  // sending.
  const bool is_wanted = !txn_.is_parsed() || !txn_.exchange.cancel.requested();
  if (!fallback_ || relay_ || !is_wanted) co_return;
  if (txn_.exchange.status() != 0) {
    co_await txn_.exchange.send(fallback_->body, true);
    co_return;
  }
  fallback_->headers += headers_;
  co_await txn_.exchange.reply(*std::move(fallback_));
}

}  // namespace kvroute
