#pragma once

#include <functional>

#include "engine/config/config.hpp"
#include "engine/http/server.hpp"
#include "fingerprint/json.hpp"

namespace kvroute {

http::Response json_response(const Json& body, unsigned status = 200);
// An error in CacheRoute's shape: {"detail": message}.
http::Response detail_response(unsigned status, std::string_view message);

// Thrown by a route to answer at once.
struct Answer {
  http::Response response;
};

// The control port: a table of routes, served by one loop. Each group of routes adds itself.
class ControlPlane final : public http::Service {
 public:
  using Handler = std::function<http::Response(const http::Exchange&)>;

  explicit ControlPlane(ControlConfig rules) : rules_(std::move(rules)) {}

  void add(std::string_view method, std::string_view path, Handler handler);

  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(unsigned status, std::string_view message) const override {
    return detail_response(status, message);
  }
  std::size_t max_body_bytes() const override { return kMaxBodyBytes; }

 private:
  static constexpr std::size_t kMaxBodyBytes = 4 << 20;

  struct Route {
    std::string_view method;
    std::string path;
    Handler handler;
  };

  io::Task<http::Response> dispatch(http::Exchange& exchange);

  ControlConfig rules_;
  std::vector<Route> routes_;
};

}  // namespace kvroute
