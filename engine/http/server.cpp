#include "engine/http/server.hpp"

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/text.hpp"

namespace kvroute::http {
namespace {

using io::Fault;
using Limit = Service::Limit;
using namespace std::chrono_literals;

constexpr Duration kLingerTimeout = 5s;

// A socket's place among those that may be closed to make room. Closing one leaves null in its place.
class Expendable {
 public:
  Expendable(std::list<io::Socket*>& list, io::Socket& socket)
      : list_(list), place_(list.insert(list.end(), &socket)) {}
  Expendable(const Expendable&) = delete;
  Expendable& operator=(const Expendable&) = delete;
  ~Expendable() { list_.erase(place_); }

 private:
  std::list<io::Socket*>& list_;
  std::list<io::Socket*>::iterator place_;
};

bool close_oldest(std::list<io::Socket*>& sockets) {
  const auto oldest = std::ranges::find_if(sockets, std::identity());
  if (oldest != sockets.end()) std::exchange(*oldest, nullptr)->close(Fault::cancelled);
  return oldest != sockets.end();
}

class SocketExchange final : public Exchange {
 public:
  SocketExchange(io::Loop& on, std::size_t thread_index, io::Socket& socket, const Head& request, std::string_view from,
                 const ServerSettings& settings, std::atomic<std::size_t>& buffered_bytes)
      : Exchange(on, thread_index, request, from, buffered_bytes, settings.max_buffered_bytes),
        socket_(socket),
        send_timeout_(settings.send),
        keep_alive_(request.keep_alive) {}

  void begin(unsigned status, std::string_view reason, std::string_view header_lines,
             std::optional<std::uint64_t> content_length) override;
  io::Task<bool> send(std::string_view data, bool last) override;
  void abandon() override { socket_.close(Fault::cancelled); }

  // The connection closes after this reply, and the reply says so, if `flag` is set by the time that it begins.
  void close_if(const std::atomic<bool>& flag) { closing_ = &flag; }
  bool reusable() const { return finished_ && keep_alive_; }

 private:
  io::Socket& socket_;
  Duration send_timeout_;
  const std::atomic<bool>* closing_ = nullptr;
  std::string pending_;
  bool keep_alive_;
  bool chunked_ = false;
  bool finished_ = false;
  io::Signal* next_sender_ = nullptr;
};

void SocketExchange::begin(unsigned status, std::string_view reason, std::string_view header_lines,
                           std::optional<std::uint64_t> content_length) {
  status_ = status;
  if (closing_ != nullptr && *closing_) keep_alive_ = false;
  pending_.reserve(header_lines.size() + 128);
  pending_.assign("HTTP/1.1 ").append(fmt::format_int(status).c_str()).append(" ").append(reason).append("\r\n");
  pending_.append(header_lines).append(standing_headers);
  chunked_ = !content_length && head.http11;
  if (content_length) {
    if (status != 204 && status != 304)
      add_header(pending_, "Content-Length", fmt::format_int(*content_length).c_str());
  } else if (chunked_) {
    add_header(pending_, "Transfer-Encoding", "chunked");
  } else {
    keep_alive_ = false;
  }
  if (!keep_alive_ || !head.http11) add_header(pending_, "Connection", keep_alive_ ? "keep-alive" : "close");
  pending_.append("\r\n");
}

io::Task<bool> SocketExchange::send(std::string_view data, bool last) {
  if (is_sending()) {
    io::Signal turn(loop);
    next_sender_ = &turn;
    co_await turn.wait();
    next_sender_ = nullptr;
    if (is_sending()) co_return false;
  }
  std::string_view tail;
  if (head.method == "HEAD") {
    data = {};
  } else if (chunked_ && !data.empty()) {
    fmt::format_to(std::back_inserter(pending_), "{:x}\r\n", data.size());
    tail = last ? "\r\n0\r\n\r\n" : "\r\n";
  } else if (chunked_ && last) {
    tail = "0\r\n\r\n";
  }
  io::Socket::Parts parts = {pending_, data, tail};
  bool sent = socket_.try_write(parts);
  if (!sent) {
    sent = co_await wait_for_client(socket_.write(parts, send_timeout_));
    if (next_sender_ != nullptr) next_sender_->notify();
  }
  pending_.clear();
  finished_ = sent && last;
  co_return sent;
}

}  // namespace

class Server::Connection {
 public:
  Connection(Server& server, std::size_t thread, std::string client)
      : server_(server), thread_(thread), loop_(*server.loops_[thread]), client_(std::move(client)), socket_(loop_) {}

  io::Task<> run(int descriptor, bool is_refused) {
    socket_.expire_at(io::now() + (is_refused ? kLingerTimeout : std::min(settings_.request, settings_.keep_alive)));
    if (is_refused) expendable_.emplace(server_.refused_, socket_);
    if (!is_refused && settings_.closes_idle) expendable_.emplace(server_.idle_, socket_);
    bool is_open = co_await socket_.adopt(descriptor, settings_.tls);
    if (is_open && is_refused) {
      co_await reader_.read_head();
      co_await refuse(Limit::connections);
      co_return;
    }
    while (is_open) is_open = co_await serve_one();
  }

 private:
  // Resumes when the watcher has ended.
  struct WatcherEnd {
    Connection& connection;
    bool await_ready() const { return !connection.watching_; }
    void await_suspend(std::coroutine_handle<> waiter) { connection.awaiting_watcher_ = waiter; }
    static void await_resume() {}
  };

  io::Task<bool> serve_one() {
    while (!reader_.skip_blank_lines()) {
      const bool begun = co_await reader_.fill();
      if (!begun) co_return false;
    }
    expendable_.reset();
    Allowance counted(server_.in_flight_, SIZE_MAX);
    counted.grow_to(1);
    socket_.expire_at(io::now() + settings_.request);
    const Fault fault = co_await reader_.read_head();
    if (fault != Fault::none) {
      if (fault == Fault::malformed) co_await refuse_as_malformed(reader_.problem());
      if (fault == Fault::too_large) co_await refuse(Limit::head);
      co_return false;
    }
    const bool reusable = co_await answer();
    counted.release();
    if (settings_.closes_idle) expendable_.emplace(server_.idle_, socket_);

    // On a quiet connection, the watcher's read is also the read of the next request.
    socket_.expire_at(io::now() + settings_.keep_alive);
    while (watching_ && (!reusable || reader_.has_buffered())) {
      socket_.stop_reading();
      co_await loop_.yield();
    }
    WatcherEnd watcher_end{*this};
    co_await watcher_end;

    co_return reusable;
  }

  io::Task<bool> answer() {
    SocketExchange exchange(loop_, thread_, socket_, reader_.head(), client_, settings_, server_.buffered_bytes_);
    const bool complete = co_await read_body(exchange);
    if (!complete) co_return false;
    exchange.close_if(server_.draining_);
    exchange.standing_headers = server_.service_.standing_headers(exchange.head);

    socket_.expire_at(kNever);
    current_ = &exchange;
    loop_.spawn(watch());
    try {
      co_await server_.service_.handle(exchange);
    } catch (const std::exception& error) {
      log::at(log::Level::error, "internal error at {}: {}", exchange.head.path(), error.what());
    }
    current_ = nullptr;
    co_return exchange.reusable() && !server_.is_closed_;
  }

  io::Task<bool> read_body(Exchange& exchange) {
    const Head& head = reader_.head();
    const std::size_t limit = server_.service_.max_body_bytes();
    if (std::optional<Response> refused = server_.service_.screen(head, client_)) {
      co_await refuse(*std::move(refused));
      co_return false;
    }
    if (head.content_length.value_or(0) <= limit && head.http11 &&
        equals_ignoring_case(head.headers.find("expect").value_or(""), "100-continue")) {
      const io::Socket::Parts proceed = {"HTTP/1.1 100 Continue\r\n\r\n"};
      co_await socket_.write(proceed, settings_.send);
    }
    pipelined_.release();
    const Fault fault = co_await reader_.read_all(exchange.body, limit, &exchange.allowance);
    if (fault != Fault::none) exchange.drop_body();
    if (fault == Fault::no_room) co_await refuse(Limit::buffered_bytes);
    if (fault == Fault::malformed) co_await refuse_as_malformed("The body's chunked encoding is not valid.");
    if (fault == Fault::too_large) co_await refuse(Limit::body);
    co_return fault == Fault::none;
  }

  io::Task<> refuse(Limit limit) { return refuse(server_.service_.over_limit(reader_.head().path(), limit)); }
  io::Task<> refuse_as_malformed(std::string_view message) {
    return refuse(server_.service_.refusal(reader_.head().path(), 400, message));
  }

  io::Task<> refuse(Response response) {
    const Head unknown;
    SocketExchange exchange(loop_, thread_, socket_, unknown, client_, settings_, server_.buffered_bytes_);
    exchange.standing_headers = server_.service_.standing_headers(reader_.head());
    co_await exchange.reply(std::move(response));
    // Closing with unread bytes would reset the connection and lose the answer.
    socket_.finish_writing();
    socket_.expire_at(io::now() + kLingerTimeout);
    for (bool more = true; more;) {
      reader_.discard_buffered();
      more = co_await reader_.fill();
    }
  }

  // Reads while a request is being answered, which is how a hang-up is noticed. A hang-up comes behind any pipelined
  // requests, so they are buffered too, as far as the limits on one body and on all bodies allow.
  io::Task<> watch() {
    watching_ = true;
    for (std::size_t limit = kMaxBufferBytes; current_ != nullptr && socket_.fault() == Fault::none;) {
      const bool has_read = co_await reader_.fill(limit);
      if (reader_.buffer_bytes() <= kMaxBufferBytes) pipelined_.release();
      if (has_read || current_ == nullptr || socket_.fault() != Fault::none) continue;
      limit = 2 * reader_.buffer_bytes();
      if (limit / 2 <= server_.service_.max_body_bytes() && pipelined_.grow_to(limit)) continue;
      pipelined_.release();
      pipelined_.grow_to(limit / 2);
      break;
    }
    if (current_ != nullptr && socket_.fault() != Fault::none) current_->cancel.request();
    watching_ = false;
    // The connection may be gone once this returns.
    if (awaiting_watcher_) std::exchange(awaiting_watcher_, nullptr).resume();
  }

  Server& server_;
  const ServerSettings& settings_ = server_.settings_;
  std::size_t thread_;
  io::Loop& loop_;
  std::string client_;
  io::Socket socket_;
  Reader reader_{socket_, Reader::Kind::requests};
  Exchange* current_ = nullptr;
  Allowance pipelined_{server_.buffered_bytes_, settings_.max_buffered_bytes};
  bool watching_ = false;
  std::optional<Expendable> expendable_;
  std::coroutine_handle<> awaiting_watcher_;
};

Server::Server(std::vector<io::Loop*> loops, const Url& address, Service& service, ServerSettings settings)
    : loops_(std::move(loops)), listener_(*loops_.front(), address), service_(service), settings_(settings) {}

void Server::start() {
  loops_.front()->post([this] { loops_.front()->spawn(accept()); });
}

void Server::drain() {
  draining_ = is_closed_ = true;
  loops_.front()->post([this] { listener_.close(); });
}

io::Task<> Server::accept() {
  for (std::size_t turn = 0;; ++turn) {
    const io::Listener::Accepted accepted = co_await listener_.accept();
    if (accepted.descriptor < 0) co_return;
    if (connections_ >= settings_.max_connections && !close_oldest(idle_)) {
      if (refused_.size() >= settings_.max_refused) close_oldest(refused_);
      loops_.front()->spawn(serve(0, accepted, true));
      continue;
    }
    ++connections_;
    const std::size_t thread = turn % loops_.size();
    loops_[thread]->post([=, this] { loops_[thread]->spawn(serve(thread, accepted, false)); });
  }
}

io::Task<> Server::serve(std::size_t thread, io::Listener::Accepted accepted, bool is_refused) {
  const auto count_down = [](Server* server) { --server->connections_; };
  const std::unique_ptr<Server, decltype(count_down)> counted(is_refused ? nullptr : this, count_down);
  Connection connection(*this, thread, std::move(accepted.client));
  co_await connection.run(accepted.descriptor, is_refused);
}

}  // namespace kvroute::http
