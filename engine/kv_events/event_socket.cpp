#include "engine/kv_events/event_socket.hpp"

#include <boost/endian/conversion.hpp>

#include "base/url.hpp"
#include "engine/kv_events/decoder.hpp"

namespace kvroute {

// Beyond these, messages wait at the engine.
constexpr int kMostQueuedMessages = 16;
constexpr int kLongestReconnectMs = 1000;

std::string text_of(const EventAddress& address) {
  return address.host.empty() ? "ipc://" + address.path : "tcp://" + Url{address.host, address.port}.authority();
}

EventSocket::EventSocket(zmq::context_t& context, zmq::socket_type type, const EventAddress& address, io::Loop& loop,
                         io::Signal& signal)
    : socket_(context, type), watch_(loop, socket_.get(zmq::sockopt::fd), signal) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::rcvhwm, kMostQueuedMessages);
  socket_.set(zmq::sockopt::maxmsgsize, std::int64_t{kMaxEventMessageBytes});
  socket_.set(zmq::sockopt::reconnect_ivl_max, kLongestReconnectMs);
  socket_.set(zmq::sockopt::ipv6, address.host.find(':') != std::string::npos);
  if (type == zmq::socket_type::sub) socket_.set(zmq::sockopt::subscribe, "");
  socket_.connect(text_of(address));
}

void EventSocket::ask_for_replay(std::uint64_t first) {
  boost::endian::native_to_big_inplace(first);
  socket_.send(zmq::message_t(), zmq::send_flags::sndmore | zmq::send_flags::dontwait);
  socket_.send(zmq::message_t(&first, sizeof first), zmq::send_flags::dontwait);
}

std::optional<EventSocket::Message> EventSocket::receive() {
  payload_.rebuild();
  do {
    number_.swap(payload_);
    if (!socket_.recv(payload_, zmq::recv_flags::dontwait)) return std::nullopt;
  } while (payload_.more());
  return Message{number_.to_string_view(), payload_.to_string_view()};
}

}  // namespace kvroute
