#pragma once

#include "engine/config/config.hpp"
#include "engine/picker/gateway_exchange.hpp"

namespace kvroute::picker {

// The gRPC services of an endpoint picker: Envoy's external processor, and health.
class Picker final : public grpc::Service {
 public:
  // `handler` gets each request as a data port's would. `buffered_bytes` counts the bodies of both.
  Picker(const Config& config, http::Service& handler, std::atomic<std::size_t>& buffered_bytes);

  bool allows(std::string_view address) const override;
  io::Task<> handle(grpc::Stream& stream, Caller caller) override;
  // Its health checks fail from now on, and it goes on serving.
  void announce_stop() { is_stopping_ = true; }

 private:
  io::Task<> process(grpc::Stream& stream, Caller caller);
  // Nothing if the request is whole, or its gateway has gone or has answered it.
  io::Task<std::optional<http::Response>> read_or_refuse(Inflow& request, http::Exchange& exchange, Caller caller);
  io::Task<> check_health(grpc::Stream& stream) const;

  const std::vector<Network> allow_from_;
  http::Service& handler_;
  const ExchangeSettings settings_;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace kvroute::picker
