#pragma once

#include <functional>

#include "base/json.hpp"
#include "engine/config/config.hpp"
#include "engine/http/server.hpp"
#include "engine/membership/membership.hpp"

namespace kvroute {

http::Response json_response(const Json& body, unsigned status = 200);
// An error in CacheRoute's shape: {"detail": message}.
http::Response detail_response(unsigned status, std::string_view message);

http::Response rejection_response(const Rejection& rejection);

// Thrown by a route to answer at once.
struct HttpError {
  http::Response response;
};

// The control port: a table of routes, served by one loop. Each group of routes adds itself.
class ControlPlane final : public http::Service {
 public:
  using Handler = std::function<http::Response(const http::Exchange&)>;
  using WaitingHandler = std::function<io::Task<http::Response>(const http::Exchange&)>;

  using StreamHandler = std::function<io::Task<>(http::Exchange&)>;

  // `commit` runs before the reply to any POST, so that what a node was told is on the disk. It returns why that has
  // failed, if it has.
  ControlPlane(io::Loop& loop, ControlConfig rules, std::function<io::Task<std::string>()> commit)
      : loop_(loop), rules_(std::move(rules)), commit_(std::move(commit)) {}

  // A `path` that ends in '/' stands for all below it, unless it is the root.
  void add(std::string_view method, std::string_view path, Handler handler) {
    routes_.push_back({method, std::string(path), std::move(handler)});
  }
  void add_waiting(std::string_view method, std::string_view path, WaitingHandler handler) {
    routes_.push_back({method, std::string(path), nullptr, std::move(handler)});
  }

  // What a browser gets at / with the 401, if it has no token.
  void set_sign_in_page(http::Response page) { sign_in_page_ = std::move(page); }
  // A GET whose handler writes the reply itself.
  void add_stream(std::string_view path, StreamHandler handler) { streams_.emplace(path, std::move(handler)); }

  // Thread: any. A request that came to the data port is answered on the control loop, under this port's rules.
  io::Task<> handle(http::Exchange& exchange) override;
  http::Response refusal(std::string_view /*path*/, unsigned status, std::string_view message) const override {
    return detail_response(status, message);
  }
  std::optional<http::Response> screen(const http::Head& head, std::string_view client) const override;
  std::size_t max_body_bytes() const override { return kMaxBodyBytes; }

 private:
  static constexpr std::size_t kMaxBodyBytes = 4 << 20;

  struct Route {
    std::string_view method;
    std::string path;
    Handler handler;  // One of the two is set.
    WaitingHandler waiting_handler;
  };

  io::Task<http::Response> answer(const http::Exchange& exchange);
  io::Task<> answer_into(const http::Exchange& exchange, http::Response& response);
  const Route& route_for(const http::Exchange& exchange) const;

  io::Loop& loop_;
  ControlConfig rules_;
  std::function<io::Task<std::string>()> commit_;
  http::Response sign_in_page_;
  std::vector<Route> routes_;
  std::map<std::string, StreamHandler, std::less<>> streams_;
};

}  // namespace kvroute
