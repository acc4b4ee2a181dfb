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
  DataPlane(const DataServices& services, const std::vector<io::Loop*>& loops, io::Tls& upstream_tls, Guest guest);

  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(std::string_view path, unsigned status, std::string_view message) const override;
  std::size_t max_body_bytes() const override { return max_body_bytes_; }
  std::optional<http::Response> screen(const http::Head& head, std::string_view client) const override;

 private:
  bool is_for_guest(std::string_view path) const;
  io::Task<> forward(http::Exchange& exchange, Route route, std::shared_ptr<const Config> config);
  io::Task<> answer_locally(http::Exchange& exchange, Route route, std::shared_ptr<const Config> config);

  DataServices services_;
  Guest guest_;
  DataMemory memory_;
  std::size_t max_body_bytes_ = services_.config.get()->limits.max_body_bytes;

  std::deque<http::Client> clients_;  // One per loop.
};

}  // namespace kvroute
