#pragma once

#include <memory>

#include "engine/config/config.hpp"
#include "engine/io/tls.hpp"

namespace kvroute {

// Null unless the config has a picker with TLS.
std::unique_ptr<io::Tls> tls_of_picker(const Config& config);

// The whole router, running from construction to destruction.
class Server {
 public:
  // Returns once all ports answer. Throws InputError for a bad strategy, and std::runtime_error for a busy port.
  // `read_again` gives the config at each reload, or throws InputError.
  Server(Config config, std::function<Config()> read_again);
  // Cuts off whatever is still in flight.
  ~Server();

  Url data_address() const;
  Url control_address() const;
  std::optional<Url> picker_address() const;

  // Both return at once. `content` is what the file held when the config was read.
  void reload();
  void watch(std::string path, std::string content);

  // Turns /readyz to 503, and goes on serving.
  void announce_stop();
  // Takes no new connections from clients and gateways, and lets their requests finish.
  void drain();
  // Ends the requests that are left with a 503, or with an error event.
  void cut_off();
  // Ends the threads, and saves what a restart should know.
  void stop();
  std::size_t requests_in_flight() const;
  // Whether there are none, and no gateway that may yet send one.
  bool is_drained() const;
  Timeouts timeouts() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvroute
