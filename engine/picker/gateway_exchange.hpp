#pragma once

#include "engine/grpc/server.hpp"
#include "engine/http/exchange.hpp"
#include "engine/picker/inflow.hpp"

namespace kvroute::picker {

struct ExchangeSettings {
  std::atomic<std::size_t>& buffered_bytes;
  std::size_t max_buffered_bytes;
  Duration request, send;  // As the data port's.
};

// Both sides of a request that passes through a gateway, on one stream. The request goes on by changes to its headers
// and by its body sent back, and so does the response. An answer that is the router's own is an immediate response.
class GatewayExchange final : public http::Exchange, public http::Gateway {
 public:
  // `request` has its head, or has failed to get it.
  GatewayExchange(grpc::Stream& stream, const Inflow& request, const grpc::Service::Caller& caller,
                  const ExchangeSettings& settings);
  ~GatewayExchange() override { stream_.on_bytes = nullptr; }

  void begin(unsigned status, std::string_view reason, std::string_view header_lines,
             std::optional<std::uint64_t> content_length) override;
  io::Task<bool> send(std::string_view data, bool last) override;
  void abandon() override {}  // Its sends end with `cancel`.

  io::Task<std::shared_ptr<http::Inbound>> forward(const http::Call& call) override;
  bool has_forwarded() const override { return has_forwarded_; }
  bool has_failed_itself() const override { return has_failed_itself_; }
  // Envoy fails a request for a piece of a body that comes ahead of its own first.
  bool can_stream() const override { return response_->fault() == io::Fault::none && response_->has_body(); }
  const Endpoints* subset() const override;

  // After the last send(), or in the place of any. It passes on an answer that the gateway has made by itself, as its
  // other filters do, and cuts off a response that is unfinished. A gateway would take a stream that just ends for
  // leave to go on without us.
  io::Task<> finish();

 private:
  void redirect(const http::Call& call, const std::string& destination);
  io::Task<> look_for_gateways_error();
  io::Task<> pass_on_gateways_answer();
  // Waits between the pieces while the gateway is slow. False if it has gone, or `stop` is requested.
  io::Task<bool> send_body(Side side, std::string_view data, bool is_last, io::Cancel& stop);
  io::Task<bool> await_room(io::Cancel& stop);

  grpc::Stream& stream_;
  const Inflow& request_;
  const Duration send_timeout_;
  const std::shared_ptr<Inflow> response_;
  const io::Cancel::Scope hang_up_;
  std::string header_lines_;  // Of the response, until they are sent.
  bool has_forwarded_ = false, has_failed_itself_ = false, has_sent_head_ = false, is_finished_ = false;
};

}  // namespace kvroute::picker
