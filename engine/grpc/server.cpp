#include "engine/grpc/server.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "engine/grpc/connection.hpp"

namespace kvroute::grpc {

Server::Server(std::vector<io::Loop*> loops, const Url& address, Service& service, ServerSettings settings)
    : loops_(std::move(loops)), listener_(*loops_.front(), address), service_(service), settings_(settings) {}

void Server::start() {
  loops_.front()->post([this] { loops_.front()->spawn(accept()); });
}

void Server::drain() {
  is_draining_ = true;
  loops_.front()->post([this] { listener_.close(); });
  for (std::size_t thread = 0; thread < loops_.size(); ++thread) {
    loops_[thread]->post([=, this] {
      for (Connection* connection : connections_[thread]) connection->drain();
    });
  }
}

io::Task<> Server::accept() {
  for (std::size_t turn = 0;;) {
    const io::Listener::Accepted accepted = co_await listener_.accept();
    if (accepted.descriptor < 0) co_return;
    const bool is_allowed = service_.allows(accepted.client);
    if (!is_allowed || connection_count_ >= settings_.max_connections) {
      note_refusal(accepted.client, is_allowed ? "it has as many as it can take" : "that address is not in allow_from");
      ::close(accepted.descriptor);
      continue;
    }
    ++connection_count_;
    const std::size_t thread = turn++ % loops_.size();
    loops_[thread]->post([=, this] { loops_[thread]->spawn(serve(thread, accepted)); });
  }
}

io::Task<> Server::serve(std::size_t thread, io::Listener::Accepted accepted) {
  Connection connection(*this, thread, std::move(accepted.client));
  connections_[thread].insert(&connection);
  co_await connection.run(accepted.descriptor);
  connections_[thread].erase(&connection);
  --connection_count_;
}

void Server::note_refusal(std::string_view address, std::string_view why) {
  if (io::now() < quiet_until_.load()) return;
  quiet_until_ = io::now() + std::chrono::seconds(1);
  log::warn("the gRPC port has refused a connection from {}: {}", address, why);
}

}  // namespace kvroute::grpc
