#pragma once

#include <vector>

#include "engine/io/socket.hpp"

namespace kvroute::grpc {

class Connection;

enum class Status { ok = 0, invalid_argument = 3, not_found = 5, unimplemented = 12 };

// One call of a method, as its handler sees it: messages in both directions. Thread: its connection's loop.
class Stream {
 public:
  Stream(Connection& connection, std::int32_t id);
  ~Stream();

  // The next message if all of it has come. It is valid until the next take(), write() or wait.
  std::optional<std::string_view> take();
  // Makes the message that has just been taken the next again.
  void put_back(std::string_view message);
  // The size that the next message claims, and the bytes that have come and not been taken.
  std::size_t next_size() const;
  std::size_t unread_bytes() const { return inbox_.size() - taken_; }
  bool is_next_compressed() const { return unread_bytes() != 0 && inbox_[taken_] != 0; }
  // After take() has had nothing: waits for more bytes, for the end or for wake(). False at the deadline.
  io::Task<bool> wait_for_more(Time deadline);

  // Sends the message that `append` adds to the string. It does not wait.
  void write(const std::function<void(std::string&)>& append);
  // Whether so much has yet to be sent that a writer should wait.
  bool is_congested() const;
  // Waits until some of that has been sent, for the end or for wake(). False at the deadline.
  io::Task<bool> wait_for_room(Time deadline);
  void wake();

  // Nothing more can be sent.
  bool is_reset() const { return is_reset_; }
  // Gives up what has yet to be sent.
  void reset();

  io::Loop& loop;
  std::string method;              // As its path: /package.Service/Method.
  io::Cancel ended;                // Requested once take() will never have another message.
  std::function<void()> on_bytes;  // Called as they come. It must not use the stream.
  Status status = Status::ok;      // It is sent when the handler has returned.

 private:
  friend class Connection;

  void receive(std::string_view bytes);
  void receive_end();
  void note_reset();
  std::size_t unsent_bytes() const { return outbox_.size() - sent_; }
  void move_outbox(std::size_t bytes, std::string& out);

  Connection& connection_;
  const std::int32_t id_;
  std::string inbox_, outbox_;
  std::size_t taken_ = 0, sent_ = 0;
  std::size_t unacknowledged_ = 0;  // Bytes that flow control has not been given back for.
  io::Signal readable_{loop};
  std::vector<io::Signal*> writers_;
  bool has_peer_ended_ = false, is_reset_ = false, has_head_ = false;
  bool has_handler_ = false;  // From its headers on, until the handler has returned.
  bool is_counted_ = false;   // Among those in flight.
};

}  // namespace kvroute::grpc
