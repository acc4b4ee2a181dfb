#pragma once

#include "base/json.hpp"
#include "base/url.hpp"

namespace kvroute {

// Calls a running router's control port, and blocks until it has answered.
class ControlClient {
 public:
  // An empty `address` stands for KVROUTE_CONTROL or the default. `token_env` may be empty. Throws InputError.
  ControlClient(const std::string& address, const std::string& token_env);

  // Throws std::runtime_error with the router's own words if it refuses.
  Json call(std::string_view method, const std::string& route, const std::string& body = "") const;

  // Whether a router answers there now, even if only to ask for its token.
  bool is_kvroute() const;

 private:
  Url url_;
  std::string headers_;
};

}  // namespace kvroute
