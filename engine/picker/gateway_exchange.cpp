#include "engine/picker/gateway_exchange.hpp"

#include <fmt/format.h>

#include "engine/io/resolver.hpp"

namespace kvroute::picker {
namespace {

using io::Fault;

constexpr std::size_t kPieceBytes = 62'000;  // Some gateways take no message over 64 KB.
constexpr std::size_t kMaxReplyPieceBytes = 64 << 20;
constexpr std::size_t kMaxGatewaysErrorBytes = 4096;

// These two read Envoy's words for why it has had no reply from the worker. A connection that has merely closed is
// neither: it may have been idle, and says nothing of a restart.
Fault failure_to_connect(std::string_view body) {
  const auto says = [body](std::string_view words) { return body.find(words) != std::string_view::npos; };
  if (!body.starts_with("upstream connect error")) return Fault::none;
  if (says("Connection refused") || says("connect error: 111")) return Fault::refused;
  return says("connection failure") || says("connection timeout") ? Fault::unreachable : Fault::none;
}

bool is_gateways_limit(std::string_view body) {
  return body == "upstream request timeout" || body == "stream timeout" || body == "no healthy upstream" ||
         (body.starts_with("upstream connect error") && body.ends_with("overflow"));
}

}  // namespace

GatewayExchange::GatewayExchange(grpc::Stream& stream, const Inflow& request, const grpc::Service::Caller& caller,
                                 const ExchangeSettings& settings)
    : Exchange(stream.loop, caller.thread, request.head(), caller.address, settings.buffered_bytes,
               settings.max_buffered_bytes),
      stream_(stream),
      request_(request),
      send_timeout_(settings.send),
      response_(std::make_shared<Inflow>(stream, Side::response, kMaxReplyPieceBytes)),
      hang_up_(&stream.ended, [this] {
        if (stream_.is_reset() || !response_->done()) cancel.request();
      }) {
  gateway = this;
  // All that can follow a whole request, before we have sent it on, is the gateway's own answer.
  stream.on_bytes = [this] {
    if (request_.done() && !request_.is_upgrade() && !has_forwarded_) cancel.request();
  };
}

const Endpoints* GatewayExchange::subset() const { return request_.subset() ? &*request_.subset() : nullptr; }

void GatewayExchange::redirect(const http::Call& call, const std::string& destination) {
  std::string wanted(call.headers);
  http::add_header(wanted, kDestination, destination);
  if (const std::string target = call.url->path + std::string(call.target); target != head.target)
    http::add_header(wanted, ":path", target);
  HeaderChanges changes = changes_between(head.headers, wanted);
  std::ranges::copy(request_.hidden_headers(), std::back_inserter(changes.removed));
  stream_.write([&](std::string& out) { write_headers(out, Side::request, changes, destination); });
  has_forwarded_ = true;
}

io::Task<std::shared_ptr<http::Inbound>> GatewayExchange::forward(const http::Call& call) {
  io::Cancel stop(call.cancel);
  // Envoy takes an address, and no name.
  const std::string address = co_await io::address_in_use(loop, call.url->host, stop);
  if (address.empty() || stop.requested()) {
    const auto none = std::make_shared<Inflow>(stream_, Side::response, 0);
    none->fail(stop.requested() ? Fault::cancelled : Fault::unreachable);
    co_return none;
  }
  redirect(call, Url{address, call.url->port}.authority());
  co_await send_body(Side::request, call.body, true, stop);

  const io::Cancel::Scope scope(&stop, [this] { response_->close(Fault::cancelled); });
  response_->expire_at(call.deadline);
  co_await response_->read_head();
  if (response_->fault() == Fault::none && response_->head().status >= 500) co_await look_for_gateways_error();
  co_return response_;
}

io::Task<> GatewayExchange::look_for_gateways_error() {
  if (response_->head().headers.find("content-type") != "text/plain") co_return;
  std::string words;
  Fault fault = Fault::none;
  while (fault == Fault::none && !response_->done() && words.size() < kMaxGatewaysErrorBytes)
    fault = co_await response_->read_some(words);
  response_->fail(fault != Fault::none ? fault : failure_to_connect(words));
  has_failed_itself_ = is_gateways_limit(words);
  response_->put_back(std::move(words));
}

void GatewayExchange::begin(unsigned status, std::string_view /*reason*/, std::string_view header_lines,
                            std::optional<std::uint64_t> /*content_length*/) {
  status_ = status;
  header_lines_.assign(header_lines).append(standing_headers);
}

io::Task<bool> GatewayExchange::send(std::string_view data, bool last) {
  is_finished_ = last;
  if (!std::exchange(has_sent_head_, true)) {
    const bool can_change_reply = can_stream() ? !last || response_->done() : response_->done() && data.empty();
    if (!can_change_reply) {
      stream_.write([&](std::string& out) { write_immediate(out, status_, header_lines_, data); });
      is_finished_ = true;
      co_return last && !stream_.is_reset();
    }
    if (status_ != response_->head().status) http::add_header(header_lines_, ":status", std::to_string(status_));
    const HeaderChanges changes = changes_between(response_->head().headers, header_lines_);
    stream_.write([&](std::string& out) { write_headers(out, Side::response, changes); });
    header_lines_ = std::string();
  }
  co_return co_await send_body(Side::response, data, last, cancel);
}

io::Task<bool> GatewayExchange::send_body(Side side, std::string_view data, bool is_last, io::Cancel& stop) {
  const Inflow& original = side == Side::request ? request_ : *response_;
  const bool has_trailers = original.has_trailers();
  for (bool must_end = is_last && original.has_body() && !has_trailers; must_end || !data.empty();) {
    const std::string_view piece = data.substr(0, kPieceBytes);
    data.remove_prefix(piece.size());
    const bool ends_stream = data.empty() && std::exchange(must_end, false);
    stream_.write([&](std::string& out) { write_body(out, side, piece, ends_stream); });
    if (!stream_.is_congested()) continue;
    const io::Task<bool> waiting = side == Side::request ? await_room(stop) : wait_for_client(await_room(stop));
    const bool has_room = co_await waiting;
    if (!has_room) co_return false;
  }
  if (is_last && has_trailers) stream_.write([side](std::string& out) { write_trailers(out, side); });
  co_return !stream_.is_reset();
}

io::Task<bool> GatewayExchange::await_room(io::Cancel& stop) {
  const io::Cancel::Scope scope(&stop, [this] { stream_.wake(); });
  while (stream_.is_congested() && !stop.requested()) {
    const bool has_moved = co_await stream_.wait_for_room(io::now() + send_timeout_);
    if (!has_moved) stream_.reset();
  }
  co_return !stream_.is_congested() && !stream_.is_reset();
}

io::Task<> GatewayExchange::pass_on_gateways_answer() {
  response_->expire_at(io::now() + send_timeout_);
  Fault fault = co_await response_->read_head();
  if (fault != Fault::none) co_return;
  stream_.write([](std::string& out) { write_headers(out, Side::response, {}); });
  has_sent_head_ = true;
  is_finished_ = response_->done();
  for (std::string piece; !is_finished_ && fault == Fault::none; piece.clear()) {
    fault = co_await response_->read_some(piece);
    const bool is_sent = co_await send(piece, response_->done());
    if (!is_sent) co_return;
  }
}

io::Task<> GatewayExchange::finish() {
  if (!has_forwarded_ && !has_sent_head_ && stream_.unread_bytes() != 0) co_await pass_on_gateways_answer();
  // Once a response has begun, Envoy answers this by resetting the client's stream.
  if (!is_finished_) stream_.write([](std::string& out) { write_immediate(out, 502, "", ""); });
}

}  // namespace kvroute::picker
