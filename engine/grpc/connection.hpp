#pragma once

#include <map>

#include "engine/grpc/server.hpp"

struct nghttp2_session;

namespace kvroute::grpc {

// One HTTP/2 connection, on nghttp2. It starts a handler for each stream, and outlives them all. Thread: its loop.
class Connection {
 public:
  Connection(Server& server, std::size_t thread, std::string client);

  io::Task<> run(int descriptor);
  // Tells the peer to open its next streams elsewhere, and closes when the last of those here has ended.
  void drain();

  // For its streams.
  void send_soon(Stream& stream);
  void acknowledge(Stream& stream);
  void reset(Stream& stream);

  io::Loop& loop;

 private:
  struct Callbacks;

  io::Task<> read();
  io::Task<> write();
  io::Task<> watch_peer();
  io::Task<> handle(Stream& stream);
  // Runs a task that run() waits for.
  io::Task<> run_beside(io::Task<> task);
  void flush_soon();
  void stop_counting(Stream& stream);
  void close(Stream& stream);
  Stream* find(std::int32_t id);

  Server& server_;
  const std::size_t thread_;
  const std::string client_;
  io::Socket socket_{loop};
  std::map<std::int32_t, Stream> streams_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
  std::vector<std::int32_t> begun_;  // The streams that have yet to get a handler.
  std::string output_;
  Time heard_at_ = io::now();
  std::size_t tasks_ = 0, unanswered_ = 0;
  io::Signal task_ended_{loop}, closed_{loop};
  bool is_open_ = false, is_writing_ = false, is_draining_ = false, has_said_goodbye_ = false;
};

}  // namespace kvroute::grpc
