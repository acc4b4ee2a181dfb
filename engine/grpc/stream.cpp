#include "engine/grpc/stream.hpp"

#include <boost/endian/conversion.hpp>
#include <cstring>

#include "engine/grpc/connection.hpp"

namespace kvroute::grpc {
namespace {

constexpr std::size_t kPrefixBytes = 5;  // Whether the message is compressed, and its size.
constexpr std::size_t kMostUnsentBytes = 256 << 10;
constexpr std::size_t kMostSpares = 32, kLargestSpareBytes = 1 << 20;

// A stream has a buffer only while there are bytes in it, since it may last for minutes after its request's body.
thread_local std::vector<std::string> spare_buffers;

std::string& with_room(std::string& buffer) {
  if (!buffer.empty() || spare_buffers.empty()) return buffer;
  buffer = std::move(spare_buffers.back());
  spare_buffers.pop_back();
  return buffer;
}

void drop_front(std::string& buffer, std::size_t& bytes) {
  if (bytes == 0) return;
  buffer.erase(0, std::exchange(bytes, 0));
  if (!buffer.empty()) return;
  std::string spare = std::exchange(buffer, {});
  if (spare.capacity() <= kLargestSpareBytes && spare_buffers.size() < kMostSpares)
    spare_buffers.push_back(std::move(spare));
}

}  // namespace

Stream::Stream(Connection& connection, std::int32_t id) : loop(connection.loop), connection_(connection), id_(id) {}

Stream::~Stream() { drop_front(inbox_, taken_); }

std::size_t Stream::next_size() const {
  if (unread_bytes() < kPrefixBytes) return 0;
  std::uint32_t size = 0;
  std::memcpy(&size, &inbox_[taken_ + 1], sizeof size);
  return boost::endian::big_to_native(size);
}

std::optional<std::string_view> Stream::take() {
  const std::size_t size = next_size();
  if (unread_bytes() >= kPrefixBytes + size && !is_next_compressed()) {
    taken_ += kPrefixBytes + size;
    return std::string_view(inbox_).substr(taken_ - size, size);
  }
  drop_front(inbox_, taken_);
  if (has_peer_ended_ && !ended.requested()) ended.request();
  return std::nullopt;
}

void Stream::put_back(std::string_view message) { taken_ -= kPrefixBytes + message.size(); }

// The peer may send more only when the handler asks for it, so a slow handler slows the peer.
io::Task<bool> Stream::wait_for_more(Time deadline) {
  connection_.acknowledge(*this);
  return readable_.wait(deadline);
}

void Stream::receive(std::string_view bytes) {
  unacknowledged_ += bytes.size();
  if (!has_handler_) return connection_.acknowledge(*this);
  with_room(inbox_).append(bytes);
  if (on_bytes) on_bytes();
  readable_.notify();
}

void Stream::receive_end() {
  has_peer_ended_ = true;
  if (unread_bytes() == 0) ended.request();
  readable_.notify();
}

void Stream::note_reset() {
  is_reset_ = true;
  ended.request();
  wake();
}

void Stream::reset() {
  if (!is_reset_) connection_.reset(*this);
}

void Stream::write(const std::function<void(std::string&)>& append) {
  if (is_reset_) return;
  drop_front(inbox_, taken_);
  if (sent_ >= kMostUnsentBytes) drop_front(outbox_, sent_);
  const std::size_t start = outbox_.size();
  with_room(outbox_).resize(start + kPrefixBytes);
  append(outbox_);
  const auto size = boost::endian::native_to_big(static_cast<std::uint32_t>(outbox_.size() - start - kPrefixBytes));
  std::memcpy(&outbox_[start + 1], &size, sizeof size);
  connection_.send_soon(*this);
}

void Stream::move_outbox(std::size_t bytes, std::string& out) {
  out.append(outbox_, sent_, bytes);
  sent_ += bytes;
  if (unsent_bytes() == 0) drop_front(outbox_, sent_);
  for (io::Signal* writer : writers_) writer->notify();
}

bool Stream::is_congested() const { return unsent_bytes() > kMostUnsentBytes && !is_reset_; }

io::Task<bool> Stream::wait_for_room(Time deadline) {
  io::Signal room(loop);
  writers_.push_back(&room);
  const bool is_woken = co_await room.wait(deadline);
  std::erase(writers_, &room);
  co_return is_woken;
}

void Stream::wake() {
  readable_.notify();
  for (io::Signal* writer : writers_) writer->notify();
}

}  // namespace kvroute::grpc
