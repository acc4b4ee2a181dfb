#pragma once

#include "base/json.hpp"
#include "engine/http/server.hpp"

namespace kvroute::bench {

// What simulated workers and KDNs have in common.
class SimulatedService : public http::Service {
 public:
  http::Response refusal(std::string_view /*path*/, unsigned status, std::string_view message) const override {
    return {status, R"({"error":{"message":)" + json_string(message) + R"(,"param":null,"code":)" +
                        std::to_string(status) + "}}"};
  }
  std::size_t max_body_bytes() const override { return 256 << 20; }
};

}  // namespace kvroute::bench
