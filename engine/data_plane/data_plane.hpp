#pragma once

#include <deque>

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// The data port: the routes that clients call.
class DataPlane final : public http::Service {
 public:
  // `debug_handler` answers /debug/ and /admin/ on this port, and may be null.
  DataPlane(Services& services, const std::vector<io::Loop*>& loops, io::Tls& upstream_tls,
            http::Service* debug_handler);

  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(std::string_view path, unsigned status, std::string_view message) const override;
  std::size_t max_body_bytes() const override { return max_body_bytes_; }
  std::string standing_headers(const http::Head& head) const override;
  std::optional<http::Response> screen(const http::Head& head, std::string_view client) const override;

 private:
  bool is_debug_route(const Config& config, const http::Head& head) const;
  io::Task<> answer_locally(http::Exchange& exchange, Route route, Principal who, std::shared_ptr<const Config> config);
  http::Response refuse_key(const Config& config, const http::Head& head, std::string_view client) const;

  Services& services_;
  http::Service* debug_handler_;
  std::size_t max_body_bytes_ = services_.config.get()->limits.max_body_bytes;
  std::deque<http::Client> clients_;  // One per loop.
};

}  // namespace kvroute
