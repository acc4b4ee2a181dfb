#pragma once

#include <map>

#include "engine/http/inbound.hpp"
#include "engine/http/reader.hpp"

namespace kvroute::http {

// A request to send. What it points to must last until the reply's head has come.
struct Call {
  const Url* url = nullptr;
  std::string_view method = "POST";
  std::string_view target;   // After the URL's own path.
  std::string_view headers;  // Lines from add_header.
  std::string_view body;
  Time deadline = kNever;
  io::Cancel* cancel = nullptr;
};

inline constexpr std::string_view kJsonContentType = "Content-Type: application/json\r\n";

// A reply that was read whole.
struct Fetched {
  io::Fault fault = io::Fault::none;
  unsigned status = 0;
  std::string body;

  bool ok() const { return fault == io::Fault::none && status / 100 == 2; }
  // Whether the server hung or was not there, as opposed to answering badly.
  bool silent() const { return io::never_connected(fault) || fault == io::Fault::timeout; }
  // Completes "the server ...".
  std::string problem() const;
};

// Makes requests from one loop, over connections that it keeps open between them. It must outlive the loop's thread.
class Client {
  struct Connection;

 public:
  // Dropping it before its end closes the connection, which makes a worker stop generating.
  class Reply final : public Inbound {
   public:
    Reply(Client& client, std::unique_ptr<Connection> connection, io::Fault fault);
    Reply(Reply&&) noexcept;
    ~Reply() override;

    io::Fault fault() const override { return fault_; }
    const Head& head() const override;
    io::Fault take_body(std::string& out) override;
    io::Task<io::Fault> read_some(std::string& out) override;
    io::Task<io::Fault> read_all(std::string& out, std::size_t limit) override;
    bool done() const override;
    bool has_ended_by_closing() const override;
    void expire_at(Time deadline) override;
    void close(io::Fault why) override;

   private:
    Client& client_;
    std::unique_ptr<Connection> connection_;
    io::Fault fault_;
  };

  // `tls` is for https URLs; null trusts the system's authorities.
  Client(io::Loop& loop, Duration connect_timeout, io::Tls* tls = nullptr);
  ~Client();

  // Ends when the reply's head has come.
  io::Task<Reply> send(const Call& call);
  io::Task<Fetched> fetch(const Call& call, std::size_t max_bytes);
  io::Loop& loop() { return loop_; }

 private:
  io::Task<io::Fault> attempt(Connection& connection, const Call& call, std::string_view head);
  std::unique_ptr<Connection> take_idle(const std::string& authority);
  void keep(std::unique_ptr<Connection> connection);
  io::Task<> close_idle();

  io::Loop& loop_;
  Duration connect_timeout_;
  io::Tls* tls_;
  std::map<std::string, std::vector<std::unique_ptr<Connection>>> idle_;  // By host:port, oldest first.
  bool sweeping_ = false;
};

// One call on a loop of its own, for a command that has none.
Fetched fetch_and_block(const Call& call, std::size_t max_bytes);

// Passes on each line of a reply that goes on for long, until it ends, `take` returns false, nothing comes for
// `timeout` or a line is over 64 MiB.
io::Task<io::Fault> read_lines(Client::Reply& reply, Duration timeout, io::Cancel* cancel,
                               const std::function<bool(std::string_view line)>& take);

}  // namespace kvroute::http
