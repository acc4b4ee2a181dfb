#include "engine/http/reader.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <cstring>
#include <variant>

#include "base/text.hpp"
#include "engine/http/spare_strings.hpp"

namespace kvroute::http {
namespace {

namespace beast = boost::beast;
using io::Fault;

constexpr std::size_t kFirstBufferBytes = 4096;

// What is filled with zeros at once holds up the loop.
constexpr std::size_t kMaxGrowthBytes = 1 << 20;

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

bool fits(Allowance* allowance, std::size_t bytes) { return allowance == nullptr || allowance->grow_to(bytes); }

// Beast's parser, writing straight into a Head and a string.
template <bool IsRequest>
class Callbacks final : public beast::http::basic_parser<IsRequest> {
 public:
  Callbacks(Head& head, std::string*& body) : head_(head), body_(body) {
    this->header_limit(kMaxHeadBytes);
    this->body_limit(UINT64_MAX);
  }

  // RFC 9112, sections 3.2 and 6. Two readers that disagree on where a message ends let one be hidden in another.
  std::string_view framing_problem() const {
    if (encodings_ != 0 && (IsRequest || this->chunked())) {
      if (encodings_ > 1 || !equals_ignoring_case(*head_.headers.find("transfer-encoding"), "chunked"))
        return "The only Transfer-Encoding that is supported is chunked.";
      if (head_.headers.find("content-length")) return "Send Transfer-Encoding or Content-Length, and not both.";
      if (IsRequest && !head_.http11) return "HTTP/1.0 has no Transfer-Encoding.";
    }
    if (IsRequest && (hosts_ > 1 || (hosts_ == 0 && head_.http11))) return "The request must have one Host header.";
    return "";
  }

 private:
  using Text = beast::string_view;
  using Error = beast::error_code;

  void on_request_impl(beast::http::verb /*verb*/, Text method, Text target, int version, Error& /*error*/) override {
    head_.method = view(method);
    head_.target = view(target);
    head_.http11 = version >= 11;
  }
  void on_response_impl(int status, Text reason, int version, Error& /*error*/) override {
    head_.status = static_cast<unsigned>(status);
    head_.reason = view(reason);
    head_.http11 = version >= 11;
  }
  void on_field_impl(beast::http::field field, Text name, Text value, Error& error) override {
    if (++fields_ > kMaxHeaderFields) error = beast::http::error::header_limit;
    if (in_body_) return;
    head_.headers.add(view(name), view(value));
    if (field == beast::http::field::host) ++hosts_;
    if (field == beast::http::field::transfer_encoding) ++encodings_;
  }
  void on_header_impl(Error& /*error*/) override { in_body_ = true; }
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, Error& /*error*/) override {}
  std::size_t on_body_impl(Text data, Error& /*error*/) override {
    body_->append(view(data));
    return data.size();
  }
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Error& /*error*/) override {}
  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, Text data, Error& error) override {
    return on_body_impl(data, error);
  }
  void on_finish_impl(Error& /*error*/) override {}

  Head& head_;
  std::string*& body_;
  std::size_t fields_ = 0, hosts_ = 0, encodings_ = 0;
  bool in_body_ = false;
};

}  // namespace

struct Reader::Parser {
  explicit Parser(Head& head) : state(std::in_place_index<0>, head, body) {}

  template <class Call>
  auto with(Call call) {
    return std::visit(call, state);
  }

  std::string* body = nullptr;
  std::variant<Callbacks<true>, Callbacks<false>> state;
};

Reader::Reader(io::Socket& socket, Kind kind)
    : socket_(socket), kind_(kind), parser_(std::make_unique<Parser>(head_)) {}
Reader::~Reader() = default;

Reader::Fill Reader::fill(std::size_t max_bytes) {
  const bool is_large = buffer_.size() > kMaxBufferBytes;
  if (is_large && !has_buffered()) buffer_ = std::vector<char>();
  // A large buffer waits until half of it has been used, or many small requests would each move all the others.
  if (begin_ != 0 && (!is_large || begin_ >= buffered_bytes() || buffered_bytes() < kMaxBufferBytes)) {
    if (has_buffered()) std::memmove(buffer_.data(), buffer_.data() + begin_, buffered_bytes());
    end_ -= std::exchange(begin_, 0);
  }
  // It grows for a large head, for a fast body, and for pipelined requests.
  if (buffer_.size() < max_bytes && (end_ == buffer_.size() || (was_filled_ && !done())))
    buffer_.resize(std::clamp(4 * buffer_.size(), kFirstBufferBytes, max_bytes));
  return {socket_.read_some(std::span(buffer_).subspan(end_)), *this};
}

bool Reader::note_filled(std::size_t bytes) {
  end_ += bytes;
  was_filled_ = end_ == buffer_.size();
  received_any_ = received_any_ || bytes != 0;
  return bytes != 0;
}

Fault Reader::fill_failure() const { return socket_.fault() == Fault::none ? Fault::too_large : socket_.fault(); }

Fault Reader::parse() {
  return parser_->with([this](auto& parser) {
    const bool in_head = !parser.is_header_done();
    while (has_buffered() && !(in_head ? parser.is_header_done() : parser.is_done())) {
      beast::error_code error;
      begin_ += parser.put(boost::asio::const_buffer(buffer_.data() + begin_, end_ - begin_), error);
      if (error == beast::http::error::need_more) break;
      if (error) return error == beast::http::error::header_limit ? Fault::too_large : Fault::malformed;
    }
    return Fault::none;
  });
}

io::Task<Fault> Reader::read_head() {
  if (kind_ == Kind::requests) {
    parser_->state.emplace<0>(head_, parser_->body);
  } else {
    parser_->state.emplace<1>(head_, parser_->body);
  }
  head_.target.clear();
  head_.headers.clear();
  remaining_.reset();
  problem_ = "The request is not valid HTTP/1.1.";
  received_any_ = has_buffered();
  for (;;) {
    if (const Fault fault = parse(); fault != Fault::none) co_return fault;
    if (parser_->with([](auto& parser) { return parser.is_header_done(); })) break;
    const bool filled = co_await fill();
    if (!filled) co_return fill_failure();
  }
  parser_->with([this](auto& parser) {
    problem_ = parser.framing_problem();
    head_.keep_alive = parser.keep_alive();
    head_.content_length.reset();
    if (parser.is_done()) {
      head_.content_length = 0;
    } else if (parser.content_length()) {
      head_.content_length = *parser.content_length();
    }
  });
  remaining_ = head_.content_length;
  co_return problem_.empty() ? Fault::none : Fault::malformed;
}

bool Reader::done() const {
  return remaining_ ? *remaining_ == 0 : parser_->with([](auto& parser) { return parser.is_done(); });
}

Fault Reader::take_body(std::string& out) {
  if (!remaining_) {
    parser_->body = &out;
    return parse();
  }
  const std::size_t bytes = std::min<std::uint64_t>(*remaining_, end_ - begin_);
  out.append(buffer_.data() + begin_, bytes);
  begin_ += bytes;
  *remaining_ -= bytes;
  return Fault::none;
}

io::Task<Fault> Reader::read_some(std::string& out) {
  const std::size_t before = out.size();
  for (;;) {
    if (const Fault fault = take_body(out); fault != Fault::none) co_return fault;
    if (out.size() != before || done()) co_return Fault::none;
    const bool filled = co_await fill();
    if (filled) continue;
    // A server that refuses a body without reading it causes a reset, and its error is better than none.
    const bool has_ended = head_.status >= 400 ? socket_.fault() == Fault::closed : socket_.has_ended_cleanly();
    if (!has_ended || !parser_->with([](auto& parser) { return parser.need_eof(); }) || remaining_ ||
        parser_->with([](auto& parser) { return parser.chunked(); })) {
      co_return fill_failure();
    }
    remaining_ = 0;  // This body ends where the connection does.
  }
}

// With a known length the bytes go straight to their place.
io::Task<Fault> Reader::read_counted(std::string& out, Allowance* allowance) {
  std::size_t filled = std::min<std::uint64_t>(*remaining_, end_ - begin_);
  out = take_spare(*remaining_);
  if (out.size() < filled) out.resize(filled);
  std::memcpy(out.data(), buffer_.data() + begin_, filled);
  begin_ += filled;
  *remaining_ -= filled;
  for (std::size_t reads = 0; *remaining_ != 0; ++reads) {
    if (!fits(allowance, filled)) break;
    if (filled == out.size()) {
      const std::size_t size = filled + std::min<std::uint64_t>(*remaining_, std::min(filled, kMaxGrowthBytes));
      // Address space alone, until it is touched.
      if (size + kParserPadding > out.capacity()) out.reserve(filled + *remaining_ + kParserPadding);
      out.resize(size);
    }
    // The first bytes are used while they are in the processor's cache. But a fast sender must not keep the loop to
    // itself.
    const std::span<char> space = std::span(out).subspan(filled);
    std::size_t bytes = reads < 2 ? socket_.try_read(space) : 0;
    if (bytes == 0) bytes = co_await socket_.read_some(space);
    if (bytes == 0) {
      out.clear();  // What was not read may be part of another body.
      co_return fill_failure();
    }
    filled += bytes;
    *remaining_ -= bytes;
  }
  if (*remaining_ == 0 && fits(allowance, filled)) co_return Fault::none;
  out.clear();
  co_return Fault::no_room;
}

io::Task<Fault> Reader::read_uncounted(std::string& out, std::size_t limit, Allowance* allowance) {
  out.clear();
  if (remaining_.value_or(0) > limit) co_return Fault::too_large;
  while (!done() && out.size() <= limit) {
    if (!fits(allowance, out.size())) co_return Fault::no_room;
    const Fault fault = co_await read_some(out);
    if (fault != Fault::none) co_return fault;
  }
  out.reserve(out.size() + kParserPadding);
  if (out.size() > limit) co_return Fault::too_large;
  co_return fits(allowance, out.size()) ? Fault::none : Fault::no_room;
}

io::Task<Fault> Reader::read_all(std::string& out, std::size_t limit, Allowance* allowance) {
  const bool is_counted = remaining_.value_or(0) != 0 && *remaining_ <= limit;
  return is_counted ? read_counted(out, allowance) : read_uncounted(out, limit, allowance);
}

}  // namespace kvroute::http
