#pragma once

#include <deque>

#include "engine/data_plane/forwarding.hpp"

namespace kvroute {

// The data port: the routes that clients call.
class DataPlane final : public http::Service {
 public:
  DataPlane(const DataServices& services, const std::vector<io::Loop*>& loops);

  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(unsigned status, std::string_view message) const override;
  std::size_t max_body_bytes() const override { return services_.config.max_body_bytes; }

 private:
  io::Task<> infer(http::Exchange& exchange, Endpoint endpoint);
  io::Task<std::variant<Scan, ApiError>> scan(http::Exchange& exchange, Endpoint endpoint);
  http::Response answer_locally(const http::Head& head);
  http::Response models();

  DataServices services_;

  std::deque<http::Client> clients_;  // One per loop.
};

}  // namespace kvroute
