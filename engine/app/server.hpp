#pragma once

#include <memory>

#include "engine/config/config.hpp"

namespace kvroute {

// The whole router, running from construction to destruction.
class Server {
 public:
  // Returns once both ports answer. Throws InputError for a bad strategy, and std::runtime_error for a busy port.
  // `read_again` gives the config at each reload, or throws InputError.
  Server(Config config, std::function<Config()> read_again);
  // Cuts off whatever is still in flight.
  ~Server();

  Url data_address() const;
  Url control_address() const;

  // Both return at once. `content` is what the file held when the config was read.
  void reload();
  void watch(std::string path, std::string content);

  // Turns /readyz to 503, and goes on serving.
  void announce_stop();
  // Takes no new connections on the data port, and lets its requests finish.
  void drain();
  // Ends the requests that are left with a 503, or with an error event.
  void cut_off();
  // Ends the threads, and saves what a restart should know.
  void stop();
  std::size_t requests_in_flight() const;
  Timeouts timeouts() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvroute
