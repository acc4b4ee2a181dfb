#pragma once

#include <deque>

#include "engine/data_plane/client_call.hpp"

namespace kvroute {

// The data port: the routes that clients call.
class DataPlane final : public http::Service {
 public:
  // Answers for /debug/ and /admin/ on this port.
  using Guest = std::function<io::Task<>(http::Exchange&)>;

  // `guest` may be empty.
  DataPlane(const DataServices& services, const std::vector<io::Loop*>& loops, Guest guest);

  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(unsigned status, std::string_view message) const override;
  std::size_t max_body_bytes() const override { return services_.config.max_body_bytes; }

 private:
  io::Task<> infer(http::Exchange& exchange, Endpoint endpoint);
  io::Task<std::variant<Scan, ApiError>> scan(http::Exchange& exchange, Endpoint endpoint);
  http::Response answer_locally(const http::Head& head);
  http::Response models();

  DataServices services_;
  Guest guest_;

  std::deque<http::Client> clients_;  // One per loop.
};

}  // namespace kvroute
