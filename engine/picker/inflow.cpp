#include "engine/picker/inflow.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/http/reader.hpp"

namespace kvroute::picker {
namespace {

using io::Fault;

// Of a message beside its piece of the body. A subset hint can list thousands of servers.
constexpr std::size_t kMaxOtherBytes = 4 << 20;

// The gateway's, and those by which the sidecar in llm-d's pods calls another server.
bool names_destination(std::string_view name) {
  return starts_ignoring_case(name, kDestination) ||
         http::is_one_of(name,
                         {"x-prefiller-host-port", "x-encoder-hosts-ports", "x-data-parallel-host-port",
                          "x-kv-cache-source-host-port", "x-llm-d-prefiller-host-port", "x-llm-d-encoder-hosts-ports",
                          "x-llm-d-kv-cache-source-host-port", "x-llm-d-pin-host-port"});
}

// The router writes all three into calls of its own.
bool is_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c != 0x7F; });
}
bool is_name(std::string_view text) { return is_token(text) && text.find(':', 1) == std::string_view::npos; }
bool is_value(std::string_view text) {
  return std::ranges::none_of(text, [](char c) { return c == '\r' || c == '\n' || c == '\0'; });
}

}  // namespace

void Inflow::close(Fault why) {
  // The gateway has framed the response anew, so the worker is not to blame.
  if (side_ == Side::response && (why == Fault::malformed || why == Fault::too_large)) why = Fault::cancelled;
  if (fault_ == Fault::none) fault_ = why;
  stream_.wake();
}

std::optional<Message> Inflow::next_message() {
  if (stream_.is_reset()) close(Fault::cancelled);
  if (stream_.is_next_compressed()) close(Fault::malformed);
  if (stream_.next_size() > kMaxOtherBytes + (has_head_ ? max_piece_bytes_ : 0)) close(Fault::too_large);
  const std::optional<std::string_view> bytes = fault_ == Fault::none ? stream_.take() : std::nullopt;
  if (!bytes) return std::nullopt;
  std::optional<Message> message = read_message(*bytes);
  if (message && message->side == side_ && (message->part == Part::headers) != has_head_) return message;
  const bool is_answered = message && side_ == Side::request && message->side == Side::response;
  if (is_answered) stream_.put_back(*bytes);
  close(is_answered ? Fault::closed : Fault::malformed);
  return std::nullopt;
}

io::Task<> Inflow::wait() {
  if (stream_.ended.requested()) co_return close(Fault::cancelled);
  const bool is_woken = co_await stream_.wait_for_more(deadline_);
  if (!is_woken) close(stream_.loop.stopping() ? Fault::cancelled : Fault::timeout);
}

void Inflow::take_header(std::string_view name, std::string_view value) {
  if (!is_name(name) || !is_value(value)) return close(Fault::malformed);
  if (name == ":method") head_.method = value;
  if (name == ":path") head_.target = value;
  if (name == ":status") head_.status = static_cast<unsigned>(std::clamp(parse_number(value).value_or(0), 0.0, 1e3));
  if (name == "content-length")
    head_.content_length = static_cast<std::uint64_t>(std::clamp(parse_number(value).value_or(0), 0.0, 1e18));
  if (side_ == Side::request && names_destination(name)) {
    hidden_headers_.push_back(ascii_lower(name));
  } else if (!name.starts_with(':')) {
    head_.headers.add(name, value);
  }
}

void Inflow::take_head(Message& message) {
  constexpr std::size_t kGatewaysFields = 32;  // It has added some to the client's.
  std::size_t bytes = 0;
  for (const auto& [name, value] : message.headers) bytes += name.size() + value.size();
  if (bytes > http::kMaxHeadBytes || message.headers.size() > http::kMaxHeaderFields + kGatewaysFields)
    return close(Fault::too_large);
  for (const auto& [name, value] : message.headers) take_header(name, value);
  if (side_ == Side::request ? !is_token(head_.method) || !is_token(head_.target)
                             : head_.status < 200 || head_.status > 999)
    close(Fault::malformed);
  has_head_ = true;
  has_ended_ = message.is_last || is_upgrade();
  if (has_ended_) head_.content_length = 0;
  subset_ = std::move(message.subset);
  has_other_mode_ = message.has_other_mode;
}

io::Task<Fault> Inflow::read_head() {
  while (!has_head_ && fault_ == Fault::none) {
    if (std::optional<Message> message = next_message()) {
      take_head(*message);
    } else if (fault_ == Fault::none) {
      co_await wait();
    }
  }
  head_fault_ = fault_;
  co_return fault_;
}

Fault Inflow::take_body(std::string& out) {
  out.append(std::exchange(put_back_, {}));
  while (!has_ended_) {
    const std::optional<Message> message = next_message();
    if (!message) return fault_;
    out.append(message->body);
    has_ended_ = message->is_last;
    (message->part == Part::trailers ? has_trailers_ : has_body_) = true;
  }
  return Fault::none;
}

io::Task<Fault> Inflow::read_some(std::string& out) {
  const std::size_t before = out.size();
  while (take_body(out) == Fault::none && out.size() == before && !done()) co_await wait();
  co_return done() ? Fault::none : fault_;
}

io::Task<Fault> Inflow::read_all(std::string& out, std::size_t limit, http::Allowance* allowance) {
  out.clear();
  if (head_.content_length.value_or(0) > limit) co_return Fault::too_large;
  for (;;) {
    if (const Fault fault = take_body(out); fault != Fault::none) co_return fault;
    if (out.size() > limit) co_return Fault::too_large;
    if (allowance != nullptr && !allowance->grow_to(out.size() + stream_.unread_bytes())) co_return Fault::no_room;
    if (done()) co_return Fault::none;
    co_await wait();
  }
}

}  // namespace kvroute::picker
