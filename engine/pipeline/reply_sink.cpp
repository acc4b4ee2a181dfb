#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

void ReplySink::begin_attempt(const Leg& last) {
  if (lasting_header_bytes_ == 0) lasting_header_bytes_ = headers_.size();
  headers_.resize(lasting_header_bytes_);
  add_header("x-kvroute-worker", last.worker->id);
  add_header("x-kvroute-pool", last.pool);
}

void ReplySink::keep_fallback(http::Response response, Cause cause) {
  fallback_type_ = response.content_type;
  response.content_type = fallback_type_;
  fallback_ = std::move(response);
  cause_ = cause;
}

io::Task<> ReplySink::commit(std::unique_ptr<Relay> relay, Reservation& reservation) {
  drop_fallback();
  relay_ = std::move(relay);
  return relay_->send_all_but_end(headers_, reservation);
}

// A fallback beside a committed reply comes from an internal error, and that reply is cut off.
io::Task<bool> ReplySink::send_end() { return relay_ && !fallback_ ? relay_->send_end() : send_fallback(); }

io::Task<bool> ReplySink::send_fallback() {
  if (session_.is_cut_off) keep_fallback(shutdown_error());
  // A request that could not be parsed has cost no worker anything, and is answered even if its client has stopped
  // sending.
  const bool is_wanted = !session_.is_parsed() || !session_.exchange.cancel.requested();
  if (!fallback_ || relay_ || !is_wanted) co_return false;
  fallback_->headers += headers_;
  co_await session_.exchange.reply(*std::move(fallback_));
  co_return false;
}

}  // namespace kvroute
