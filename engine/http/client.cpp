#include "engine/http/client.hpp"

#include <fmt/format.h>

namespace kvroute::http {
namespace {

using io::Fault;

// vLLM, SGLang and llama.cpp all close a connection after five idle seconds.
constexpr Duration kMaxIdle = std::chrono::seconds(4);
constexpr std::size_t kMaxIdlePerHost = 1024;
constexpr Duration kSendTimeout = std::chrono::seconds(300);

}  // namespace

struct Client::Connection {
  Connection(io::Loop& loop, std::string key) : authority(std::move(key)), socket(loop) {}

  std::string authority;
  io::Socket socket;
  Reader reader{socket, Reader::Kind::responses};
  bool connected = false;
  bool was_quiet = true;  // Nothing came before the request was sent.
  bool sent_whole = false;
  Time idle_since;
};

std::string Fetched::problem() const {
  return fault == Fault::none ? fmt::format("answered with status {}", status) : std::string(describe(fault));
}

Client::Reply::Reply(Client& client, std::unique_ptr<Connection> connection, Fault fault)
    : client_(client), connection_(std::move(connection)), fault_(fault) {}
Client::Reply::Reply(Reply&&) noexcept = default;
const Head& Client::Reply::head() const { return connection_->reader.head(); }
Fault Client::Reply::take_body(std::string& out) { return connection_->reader.take_body(out); }
io::Task<Fault> Client::Reply::read_some(std::string& out) { return connection_->reader.read_some(out); }
io::Task<Fault> Client::Reply::read_all(std::string& out, std::size_t limit) {
  return connection_->reader.read_all(out, limit);
}
bool Client::Reply::done() const { return connection_->reader.done(); }
bool Client::Reply::has_ended_by_closing() const { return connection_->socket.fault() != Fault::none; }
void Client::Reply::expire_at(Time deadline) { connection_->socket.expire_at(deadline); }
void Client::Reply::close(Fault why) { connection_->socket.close(why); }

Client::Reply::~Reply() {
  if (connection_ && fault_ == Fault::none && connection_->sent_whole && !has_ended_by_closing() && done() &&
      head().keep_alive && !connection_->reader.has_buffered()) {
    client_.keep(std::move(connection_));
  }
}

Client::Client(io::Loop& loop, Duration connect_timeout, io::Tls* tls)
    : loop_(loop), connect_timeout_(connect_timeout), tls_(tls) {}
Client::~Client() = default;

io::Task<Client::Reply> Client::send(const Call& call) {
  std::string authority = call.url->authority();
  std::string head;
  head.reserve(call.headers.size() + call.target.size() + 128);
  head.append(call.method).append(" ").append(call.url->path).append(call.target).append(" HTTP/1.1\r\n");
  add_header(head, "Host", authority);
  if (call.method != "GET" || !call.body.empty())
    add_header(head, "Content-Length", fmt::format_int(call.body.size()).c_str());
  head.append(call.headers).append("\r\n");
  if (call.url->tls) authority += " tls";  // Never to be mistaken for a plain connection to the same port.

  if (std::unique_ptr<Connection> reused = take_idle(authority)) {
    const Fault fault = co_await attempt(*reused, call, head);
    // A server may close an idle connection at any moment, and llama.cpp does after every stream without saying so.
    // Some servers first write a 408, which then crosses our request on the wire.
    const bool was_stale =
        !reused->was_quiet || (fault == Fault::none ? reused->reader.head().status == 408
                                                    : fault == Fault::closed && !reused->reader.received_any());
    if (!was_stale || fault == Fault::cancelled) co_return Reply(*this, std::move(reused), fault);
  }
  auto fresh = std::make_unique<Connection>(loop_, authority);
  const Fault fault = co_await attempt(*fresh, call, head);
  co_return Reply(*this, std::move(fresh), fault);
}

io::Task<Fault> Client::attempt(Connection& connection, const Call& call, std::string_view head) {
  io::Socket& socket = connection.socket;
  const io::Cancel::Scope scope(call.cancel, [&socket] { socket.close(Fault::cancelled); });
  const bool is_reused = connection.connected;
  if (!is_reused) {
    socket.expire_at(std::min(call.deadline, io::now() + connect_timeout_));
    connection.connected = co_await socket.connect(*call.url, tls_);
    if (!connection.connected) co_return socket.fault() == Fault::timeout ? Fault::unreachable : socket.fault();
  }
  socket.expire_at(call.deadline);
  // The read begins first, and what it finds at once is handled before the yield is over. Bytes that came while nothing
  // was asked would otherwise be taken for the reply to the next client's request.
  Reader& reader = connection.reader;
  const io::Task<Fault> reading = reader.read_head();
  reading.start();
  co_await loop_.yield();
  connection.was_quiet = !is_reused || (!reader.received_any() && socket.fault() == Fault::none);
  if (!connection.was_quiet) socket.close(Fault::closed);

  // Even if this fails there may be a reply to read: servers refuse a body without waiting for its end.
  io::Socket::Parts parts = {head, call.body};
  connection.sent_whole = socket.try_write(parts);
  if (!connection.sent_whole) connection.sent_whole = co_await socket.write(parts, kSendTimeout);
  Fault fault = co_await reading;
  while (fault == Fault::none && reader.head().status < 200) fault = co_await reader.read_head();
  co_return fault;
}

io::Task<Fetched> Client::fetch(const Call& call, std::size_t max_bytes) {
  Reply reply = co_await send(call);
  Fetched fetched{.fault = reply.fault()};
  if (fetched.fault != Fault::none) co_return fetched;
  fetched.status = reply.head().status;
  const io::Cancel::Scope scope(call.cancel, [&reply] { reply.close(Fault::cancelled); });
  fetched.fault = co_await reply.read_all(fetched.body, max_bytes);
  co_return fetched;
}

std::unique_ptr<Client::Connection> Client::take_idle(const std::string& authority) {
  const auto found = idle_.find(authority);
  while (found != idle_.end() && !found->second.empty()) {
    std::unique_ptr<Connection> newest = std::move(found->second.back());
    found->second.pop_back();
    if (io::now() - newest->idle_since < kMaxIdle) return newest;
  }
  return nullptr;
}

void Client::keep(std::unique_ptr<Connection> connection) {
  auto& idle = idle_[connection->authority];
  if (idle.size() == kMaxIdlePerHost) return;
  connection->socket.expire_at(kNever);
  connection->idle_since = io::now();
  idle.push_back(std::move(connection));
  if (!std::exchange(sweeping_, true)) loop_.spawn(close_idle());
}

io::Task<> Client::close_idle() {
  while (!idle_.empty()) {
    const bool running = co_await loop_.sleep_until(io::now() + std::chrono::seconds(1));
    const Time oldest = running ? io::now() - kMaxIdle : kNever;
    for (auto& [authority, idle] : idle_)
      std::erase_if(idle, [&](const auto& each) { return each->idle_since < oldest; });
    std::erase_if(idle_, [](const auto& entry) { return entry.second.empty(); });
  }
  sweeping_ = false;
}

namespace {

io::Task<> fetch_and_stop(Client& client, const Call& call, std::size_t max_bytes, Fetched& reply) {
  reply = co_await client.fetch(call, max_bytes);
  client.loop().stop();
}

}  // namespace

Fetched fetch_and_block(const Call& call, std::size_t max_bytes) {
  io::Loop loop;
  Client client(loop, std::chrono::seconds(5));
  Fetched reply;
  loop.spawn(fetch_and_stop(client, call, max_bytes, reply));
  loop.run();
  return reply;
}

io::Task<io::Fault> read_lines(Client::Reply& reply, Duration timeout, io::Cancel* cancel,
                               const std::function<bool(std::string_view line)>& take) {
  constexpr std::size_t kMaxLineBytes = 64 << 20;
  const io::Cancel::Scope scope(cancel, [&reply] { reply.close(io::Fault::cancelled); });
  std::string buffer;
  while (!reply.done()) {
    const std::size_t searched = buffer.size();
    reply.expire_at(io::now() + timeout);
    const io::Fault fault = co_await reply.read_some(buffer);
    if (fault != io::Fault::none) co_return fault;
    std::size_t start = 0;
    for (std::size_t end = buffer.find('\n', searched); end != std::string::npos; end = buffer.find('\n', start)) {
      if (end != start && !take(std::string_view(buffer).substr(start, end - start))) co_return io::Fault::none;
      start = end + 1;
    }
    if (buffer.erase(0, start).size() > kMaxLineBytes) co_return io::Fault::too_large;
  }
  co_return io::Fault::none;
}

}  // namespace kvroute::http
