#include "engine/grpc/connection.hpp"

#include <nghttp2/nghttp2.h>

#include "base/log.hpp"

namespace kvroute::grpc {
namespace {

constexpr std::uint32_t kStreamWindowBytes = 512 << 10, kConnectionWindowBytes = 64 << 20, kFrameBytes = 256 << 10;
constexpr std::size_t kReadBytes = 128 << 10, kWriteBytes = 256 << 10;
constexpr std::size_t kMaxMethodBytes = 256;
// So many streams beyond the limit may be open, for their handlers to refuse in words.
constexpr std::size_t kRefusedStreams = 128;
constexpr std::chrono::seconds kLinger(1), kLongestRoundTrip(5);
constexpr std::array<std::uint8_t, 8> kDrainPing = {1};

// nghttp2 has bytes where we have text, and takes no const.
std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}
std::uint8_t* as_bytes(std::string_view text) {
  return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
}

nghttp2_nv field(std::string_view name, std::string_view value) {
  return {as_bytes(name), as_bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

}  // namespace

struct Connection::Callbacks {
  static Connection& of(void* data) { return *static_cast<Connection*>(data); }

  static int begin_headers(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* data) {
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST)
      of(data).streams_.try_emplace(frame->hd.stream_id, of(data), frame->hd.stream_id);
    return 0;
  }

  static int take_header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const std::uint8_t* name,
                         std::size_t name_size, const std::uint8_t* value, std::size_t value_size,
                         std::uint8_t /*flags*/, void* data) {
    Stream* stream = of(data).find(frame->hd.stream_id);
    if (stream != nullptr && as_text(name, name_size) == ":path")
      stream->method = as_text(value, std::min(value_size, kMaxMethodBytes));
    return 0;
  }

  static int take_data(nghttp2_session* session, std::uint8_t /*flags*/, std::int32_t id, const std::uint8_t* bytes,
                       std::size_t size, void* data) {
    nghttp2_session_consume_connection(session, size);  // One slow stream must not hold the others up.
    if (Stream* stream = of(data).find(id)) stream->receive(as_text(bytes, size));
    return 0;
  }

  static int end_frame(nghttp2_session* session, const nghttp2_frame* frame, void* data) {
    Connection& self = of(data);
    const nghttp2_frame_hd& head = frame->hd;
    // Every stream that the peer has begun before it heard of the drain has come by now.
    if (head.type == NGHTTP2_PING && (head.flags & NGHTTP2_FLAG_ACK) != 0 && self.is_draining_ &&
        std::ranges::equal(frame->ping.opaque_data, kDrainPing) && !std::exchange(self.has_said_goodbye_, true)) {
      nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(session),
                            NGHTTP2_NO_ERROR, nullptr, 0);
    }
    Stream* stream = head.type == NGHTTP2_HEADERS || head.type == NGHTTP2_DATA ? self.find(head.stream_id) : nullptr;
    if (stream == nullptr) return 0;
    if (head.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
      stream->has_handler_ = true;
      self.begun_.push_back(head.stream_id);
    }
    if ((head.flags & NGHTTP2_FLAG_END_STREAM) != 0) stream->receive_end();
    return 0;
  }

  static int close_stream(nghttp2_session* /*session*/, std::int32_t id, std::uint32_t /*error*/, void* data) {
    if (Stream* stream = of(data).find(id)) of(data).close(*stream);
    return 0;
  }

  static ssize_t give_data(nghttp2_session* session, std::int32_t id, std::uint8_t* /*space*/, std::size_t size,
                           std::uint32_t* flags, nghttp2_data_source* /*source*/, void* data) {
    Stream* stream = of(data).find(id);
    if (stream == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const auto bytes = static_cast<ssize_t>(std::min(size, stream->unsent_bytes()));
    *flags = NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream->has_handler_ || stream->unsent_bytes() > size)
      return bytes != 0 ? bytes : ssize_t{NGHTTP2_ERR_DEFERRED};
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const std::string status = std::to_string(static_cast<int>(stream->status));
    const nghttp2_nv trailer = field("grpc-status", status);
    nghttp2_submit_trailer(session, id, &trailer, 1);
    of(data).stop_counting(*stream);
    return bytes;
  }

  static int send_data(nghttp2_session* /*session*/, nghttp2_frame* frame, const std::uint8_t* head, std::size_t size,
                       nghttp2_data_source* /*source*/, void* data) {
    constexpr std::size_t kFrameHeadBytes = 9;
    Stream* stream = of(data).find(frame->hd.stream_id);
    if (stream == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    std::string& output = of(data).output_;
    stream->move_outbox(size, output.append(as_text(head, kFrameHeadBytes)));
    return output.size() < kWriteBytes ? 0 : NGHTTP2_ERR_PAUSE;
  }

  static nghttp2_session* new_session(Connection& self) {
    nghttp2_session_callbacks* callbacks = nullptr;
    nghttp2_option* options = nullptr;
    nghttp2_session* session = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
      nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_headers);
      nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, end_frame);
      nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, close_stream);
      nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
      nghttp2_option_set_no_auto_window_update(options, 1);
      nghttp2_option_set_no_closed_streams(options, 1);
      // Envoy ends its streams by resetting them, and nghttp2 would take a thousand of those for an attack.
      nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
      nghttp2_session_server_new2(&session, callbacks, &self, options);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    if (session == nullptr) throw std::bad_alloc();
    return session;
  }
};

Connection::Connection(Server& server, std::size_t thread, std::string client)
    : loop(*server.loops_[thread]),
      server_(server),
      thread_(thread),
      client_(std::move(client)),
      session_(Callbacks::new_session(*this), nghttp2_session_del) {
  const auto streams = static_cast<std::uint32_t>(server.settings_.max_streams + kRefusedStreams);
  const std::array<nghttp2_settings_entry, 3> settings = {{{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, streams},
                                                           {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindowBytes},
                                                           {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kFrameBytes}}};
  nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, kConnectionWindowBytes);
}

io::Task<> Connection::run(int descriptor) {
  socket_.expire_at(io::now() + server_.settings_.keep_alive);
  is_open_ = co_await socket_.adopt(descriptor, server_.settings_.tls);
  if (!is_open_) {
    server_.note_refusal(client_, "its TLS handshake has failed");
    co_return;
  }
  socket_.expire_at(kNever);
  if (server_.is_draining_) drain();
  flush_soon();
  loop.spawn(run_beside(watch_peer()));
  co_await read();

  is_open_ = false;
  socket_.close(io::Fault::closed);
  closed_.notify();
  for (auto next = streams_.begin(); next != streams_.end();) close((next++)->second);
  while (tasks_ != 0) {
    const bool is_running = co_await task_ended_.wait();
    if (!is_running) co_await loop.yield();
  }
}

io::Task<> Connection::run_beside(io::Task<> task) {
  const auto count_down = [](Connection* self) {
    --self->tasks_;
    if (!self->is_open_) self->task_ended_.notify();
  };
  ++tasks_;
  const std::unique_ptr<Connection, decltype(count_down)> counted(this, count_down);
  co_await task;
}

io::Task<> Connection::read() {
  std::vector<char> buffer(kReadBytes);
  for (;;) {
    const std::size_t bytes = co_await socket_.read_some(buffer);
    if (bytes == 0) co_return;
    heard_at_ = io::now();
    const ssize_t used = nghttp2_session_mem_recv(session_.get(), as_bytes({buffer.data(), bytes}), bytes);
    if (used == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
      server_.note_refusal(client_, "it does not speak HTTP/2, or only one side has TLS");
    // Only now, so that each finds all that has come with its headers.
    for (const std::int32_t id : std::exchange(begun_, {})) loop.spawn(run_beside(handle(streams_.at(id))));
    if (used < 0) co_return;
    flush_soon();
  }
}

io::Task<> Connection::handle(Stream& stream) {
  stream.is_counted_ = true;
  ++unanswered_;
  const bool is_over_limit = ++server_.in_flight_ > server_.settings_.max_streams;
  try {
    if (!stream.is_reset_) co_await server_.service_.handle(stream, {thread_, client_, is_over_limit});
  } catch (const std::exception& error) {
    log::at(log::Level::error, "internal error in a gRPC call: {}", error.what());
    stream.reset();
  }
  stream.has_handler_ = false;
  if (stream.is_reset_) co_return close(stream);
  send_soon(stream);
}

// A peer whose machine has gone says nothing, and its streams would keep their bookings.
io::Task<> Connection::watch_peer() {
  const Duration limit = server_.settings_.keep_alive;
  for (;;) {
    co_await closed_.wait(io::now() + limit / 4);
    if (!is_open_ || loop.stopping()) co_return;
    if (io::now() - heard_at_ >= limit) socket_.close(io::Fault::timeout);
    if (io::now() - heard_at_ < limit / 4) continue;
    nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, nullptr);
    flush_soon();
  }
}

void Connection::drain() {
  if (!is_open_) return socket_.expire_at(io::now() + kLongestRoundTrip);  // For its handshake.
  if (std::exchange(is_draining_, true)) return;
  nghttp2_submit_shutdown_notice(session_.get());
  nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, kDrainPing.data());
  flush_soon();
}

void Connection::send_soon(Stream& stream) {
  if (std::exchange(stream.has_head_, true)) {
    nghttp2_session_resume_data(session_.get(), stream.id_);
  } else {
    const std::array head = {field(":status", "200"), field("content-type", "application/grpc")};
    const nghttp2_data_provider provider{{}, Callbacks::give_data};
    nghttp2_submit_response(session_.get(), stream.id_, head.data(), head.size(), &provider);
  }
  flush_soon();
}

void Connection::acknowledge(Stream& stream) {
  if (stream.unacknowledged_ == 0) return;
  nghttp2_session_consume_stream(session_.get(), stream.id_, std::exchange(stream.unacknowledged_, 0));
  flush_soon();
}

void Connection::reset(Stream& stream) {
  nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, stream.id_, NGHTTP2_CANCEL);
  stream.note_reset();
  flush_soon();
}

void Connection::flush_soon() {
  const bool has_work = nghttp2_session_want_write(session_.get()) != 0 || is_draining_;
  if (is_open_ && has_work && !std::exchange(is_writing_, true)) loop.spawn(run_beside(write()));
}

io::Task<> Connection::write() {
  co_await loop.yield();  // So that all that is ready goes out in one write.
  while (is_open_) {
    output_.clear();
    const std::uint8_t* frame = nullptr;
    ssize_t size = 0;
    while (output_.size() < kWriteBytes && (size = nghttp2_session_mem_send(session_.get(), &frame)) > 0)
      output_.append(as_text(frame, static_cast<std::size_t>(size)));
    if (output_.empty()) break;
    io::Socket::Parts parts = {output_};
    bool is_sent = socket_.try_write(parts);
    if (!is_sent) is_sent = co_await socket_.write(parts, server_.settings_.send);
    if (!is_sent) socket_.close(io::Fault::closed);
    if (!is_sent) co_return;
  }
  is_writing_ = false;
  // The peer closes first if it can, since closing with unread bytes would reset the connection and lose our last.
  const bool is_over = nghttp2_session_want_read(session_.get()) == 0 || (is_draining_ && unanswered_ == 0);
  const bool may_get_more = is_draining_ && !has_said_goodbye_;
  socket_.expire_at(is_over ? io::now() + (may_get_more ? kLongestRoundTrip : kLinger) : kNever);
}

void Connection::stop_counting(Stream& stream) {
  if (!std::exchange(stream.is_counted_, false)) return;
  --unanswered_;
  --server_.in_flight_;
}

void Connection::close(Stream& stream) {
  if (stream.has_handler_) return stream.note_reset();
  stop_counting(stream);
  streams_.erase(std::int32_t{stream.id_});
  flush_soon();
}

Stream* Connection::find(std::int32_t id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : &found->second;
}

}  // namespace kvroute::grpc
