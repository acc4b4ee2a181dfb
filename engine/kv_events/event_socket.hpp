#pragma once

#include <zmq.hpp>

#include "engine/io/read_watch.hpp"
#include "registry/events/kv_event.hpp"

namespace kvroute {

// As ZeroMQ and the config write it.
std::string text_of(const EventAddress& address);

// A ZeroMQ socket to one engine, which connects and reconnects by itself. Thread: the loop's.
class EventSocket {
 public:
  // The last two frames of a message, which last until the next is received.
  struct Message {
    std::string_view number, payload;
  };

  // The host must be an IP address. Throws zmq::error_t, as the others do.
  EventSocket(zmq::context_t& context, zmq::socket_type type, const EventAddress& address, io::Loop& loop,
              io::Signal& signal);

  void ask_for_replay(std::uint64_t first);
  // Never waits.
  std::optional<Message> receive();
  // Has the signal notified when there may be more. Call it only after receive() has given nothing.
  void watch() { watch_.arm(); }

 private:
  zmq::socket_t socket_;
  io::ReadWatch watch_;
  zmq::message_t number_, payload_;
};

}  // namespace kvroute
