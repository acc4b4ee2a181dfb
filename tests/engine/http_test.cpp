#include <fmt/format.h>

#include "support.hpp"
#include "tests/fuzz/wire.hpp"

namespace kvroute {
namespace {

using io::Fault;
using Kind = http::Reader::Kind;

// The body, or what went wrong.
std::string next_message(Wire& wire, std::size_t limit = 1 << 20) {
  std::string body;
  Fault fault = wire.run(wire.reader.read_head());
  if (fault == Fault::malformed) return std::string(wire.reader.problem());
  if (fault == Fault::none) fault = wire.run(wire.reader.read_all(body, limit));
  return fault == Fault::none ? body : std::string(describe(fault));
}

std::string only_message(Kind kind, const std::string& bytes) {
  Wire wire(kind);
  wire.send(bytes);
  wire.end_sending();
  return next_message(wire, 100);
}

TEST(HttpReader, a_request_whose_framing_is_ambiguous_is_refused_with_the_cause) {
  const std::string body = "\r\n2\r\nok\r\n0\r\n\r\n", start = "POST / HTTP/1.1\r\nHost: a\r\n";
  for (const auto& [head, expected] : std::vector<std::pair<std::string, std::string>>{
           {start + "Transfer-Encoding: Chunked\r\n", "ok"},
           {start + "Transfer-Encoding: gzip, chunked\r\n", "is chunked"},
           {start + "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n", "is chunked"},
           {start + "Transfer-Encoding: identity\r\nContent-Length: 2\r\n", "is chunked"},
           {start + "Transfer-Encoding: chunked\r\nContent-Length: 2\r\n", "not valid"},
           {start + "Content-Length: 2\r\nContent-Length: 3\r\n", "not valid"},
           {start + "Host: b\r\n", "one Host"},
           {"POST / HTTP/1.1\r\n", "one Host"},
           {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n", "HTTP/1.0 has no"}})
    EXPECT_THAT(only_message(Kind::requests, head + body), HasSubstr(expected)) << head;
}

TEST(HttpReader, a_reply_that_is_cut_short_or_too_large_is_a_fault) {
  const std::string start = "HTTP/1.1 200 OK\r\n";
  EXPECT_EQ(only_message(Kind::responses, start + "\r\nto the end"), "to the end");
  EXPECT_EQ(only_message(Kind::responses, start + "Content-Length: 9\r\n\r\nshort"), describe(Fault::closed));
  EXPECT_EQ(only_message(Kind::responses, start + "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"),
            describe(Fault::closed));
  EXPECT_EQ(only_message(Kind::responses, start + "\r\n" + std::string(101, 'x')), describe(Fault::too_large));
  EXPECT_EQ(only_message(Kind::responses, start + "X: " + std::string(http::kMaxHeadBytes, 'x')),
            describe(Fault::too_large));
}

TEST(HttpReader, a_reply_that_ends_with_its_connection_is_not_whole_after_a_reset) {
  Wire wire;
  wire.run(wire.socket.write({"a request that is never read"}, std::chrono::minutes(1)));
  wire.send("HTTP/1.1 200 OK\r\n\r\nhalf of it");
  wire.other_end = Descriptor();
  EXPECT_EQ(next_message(wire), describe(Fault::closed));
}

TEST(HttpReader, pipelined_requests_come_out_whole_however_they_are_cut_and_read_ahead) {
  check_property([] {
    std::vector<std::string> bodies;
    std::string bytes;
    for (int left = any_below(4, 1); left > 0; --left) {
      const std::string& body = bodies.emplace_back(any_below(any_below(8) == 0 ? 300'000 : 50, 1), 'a' + left);
      bytes += "POST / HTTP/1.1\r\nHost: a\r\n";
      bytes += any_below(2) == 0
                   ? fmt::format("Content-Length: {}\r\n\r\n{}", body.size(), body)
                   : fmt::format("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n", body.size(), body);
    }
    const auto cut = static_cast<std::size_t>(any_below(static_cast<int>(bytes.size())));
    Wire wire(Kind::requests);
    std::future<void> sending = std::async([&] { wire.send(bytes.substr(0, cut)); });
    while (wire.reader.buffered_bytes() < cut) RC_ASSERT(wire.fill(2 << 20));
    sending.get();
    sending = std::async([&] { wire.send(bytes.substr(cut)); });
    for (const std::string& body : bodies) RC_ASSERT(next_message(wire) == body);
  });
}

}  // namespace
}  // namespace kvroute
