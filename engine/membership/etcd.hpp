#pragma once

#include <nlohmann/json.hpp>

#include "base/base64.hpp"
#include "engine/config/config.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

class EtcdError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Calls to etcd's JSON gateway. Each goes to one member, and a failure moves on to the next. For one loop.
class Etcd {
 public:
  // Throws InputError if a certificate cannot be read.
  Etcd(const ClusterConfig& config, io::Loop& loop);

  // Both throw EtcdError. `route` follows /v3/. A stream goes on until `take` says no, or it is silent for `timeout`.
  io::Task<Json> call(std::string_view route, const std::string& body);
  io::Task<> stream(std::string_view route, const std::string& body, Duration timeout,
                    const std::function<bool(const Json& result)>& take);

 private:
  io::Task<http::Fetched> post(std::size_t member, std::string_view route, const std::string& body);
  Json answer_in(std::size_t member, const http::Fetched& reply);
  io::Task<> log_in(std::size_t member);
  std::string headers() const;
  [[noreturn]] void fail(std::size_t member, std::string_view problem);

  const ClusterConfig& config_;
  io::Tls tls_;
  http::Client client_;
  std::size_t member_ = 0;
  std::optional<std::string> token_;  // Empty if etcd has its auth off.
};

// The gateway writes numbers as strings, and leaves out those that are 0. It writes keys and values in base64.
std::int64_t etcd_number(const Json& object, std::string_view key);

}  // namespace kvroute
