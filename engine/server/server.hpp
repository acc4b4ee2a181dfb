#pragma once

#include <memory>

#include "engine/config/config.hpp"

namespace kvroute {

// The whole router, running from construction to destruction.
class Server {
 public:
  // Returns once both ports answer. Throws InputError for a bad strategy, and std::runtime_error for a busy port.
  explicit Server(Config config);
  // Cuts off whatever is still in flight.
  ~Server();

  Url data_address() const;
  Url control_address() const;

  // Takes no new connections on the data port, and lets its requests finish.
  void drain();
  std::size_t requests_in_flight() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvroute
