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

std::string message_of(const http::Response& error) {
  const Json body = try_parse_json(error.body);
  const std::string message = text_at(body.is_object() && body.contains("error") ? body["error"] : body, "message");
  return message.empty() ? fmt::format("The worker has answered {}.", error.status) : message;
}

std::string ReplySink::headers() const {
  const std::optional<std::uint32_t> limit = txn_.fit.limit ? txn_.fit.limit : txn_.fit.cap;
  return limit ? fmt::format("{}x-kvroute-max-tokens: {}\r\n", headers_, *limit) : headers_;
}

void ReplySink::keep_fallback(http::Response response, Cause cause) {
  keep_response(std::move(response), cause);
  fallback_code_ = "worker_error";
  error_.reset();
}

void ReplySink::keep_fallback(const ApiError& error, Cause cause) {
  keep_response(error.response(txn_.route.api), cause);
  fallback_code_ = error.code;
  error_ = error;
}

void ReplySink::begin_stream() {
  if (txn_.exchange.status() != 0) return;
  if (txn_.legs == nullptr && lasting_header_bytes_ != 0) headers_.resize(lasting_header_bytes_);
  txn_.exchange.begin(
      200, "OK", "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nX-Accel-Buffering: no\r\n" + headers(),
      std::nullopt);
}

io::Task<> ReplySink::keep_alive() {
  if (txn_.exchange.is_sending() || txn_.cancel.requested() || (relay_ && !relay_->is_event_stream())) co_return;
  if (txn_.has_one_choice() && !txn_.exchange.gateway->can_stream()) co_return;
  begin_stream();
  std::string_view sign = keep_alive_event(txn_.route.api, txn_.exchange.head.headers);
  if (sign.empty()) sign = txn_.legs == nullptr ? ": waiting for room\n\n" : ": waiting for the worker\n\n";
  const bool is_sent = co_await txn_.exchange.send(sign, false);
  if (!is_sent) txn_.cancel.request();
}

LateError ReplySink::as_events(const http::Response& fallback) const {
  if (fallback.content_type.starts_with("text/event-stream")) return {fallback.body};
  return late_error(txn_.program(), txn_.route.api,
                    error_.value_or(ApiError{fallback.status, "worker_refused", message_of(fallback)}), {});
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
  return relay_->send_all_but_end(headers(), reservation);
}

// A fallback beside a committed reply comes from an internal error, and that reply is cut off.
io::Task<> ReplySink::send_end() { return relay_ && !fallback_ ? relay_->send_end() : send_fallback(); }

io::Task<> ReplySink::send_fallback() {
  if (txn_.is_cut_off) keep_fallback(shutdown_error());
  // A request that could not be parsed has cost no worker anything, and is answered even if its client has stopped
  // sending.
  const bool is_wanted = !txn_.is_parsed() || !txn_.exchange.cancel.requested();
  if (!fallback_ || relay_ || !is_wanted) co_return;
  const bool wants_event = error_ && txn_.scan.request.streamed && needs_event(txn_.program(), *error_);
  if (txn_.exchange.status() != 0 || wants_event) {
    begin_stream();
    const LateError error = as_events(*fallback_);
    co_await txn_.exchange.send(error.events, !error.is_cut_off);
    co_return;
  }
  fallback_->headers += headers();
  co_await txn_.exchange.reply(*std::move(fallback_));
}

}  // namespace kvroute
