#pragma once

#include <memory>

#include "engine/http/allowance.hpp"
#include "engine/http/message.hpp"
#include "engine/io/socket.hpp"

namespace kvroute::http {

inline constexpr std::size_t kMaxHeadBytes = 65536;
inline constexpr std::size_t kMaxHeaderFields = 256;
inline constexpr std::size_t kMaxBufferBytes = 2 * kMaxHeadBytes;

// Reads HTTP/1 messages from a socket, one after another.
class Reader {
 public:
  enum class Kind { requests, responses };

  Reader(io::Socket& socket, Kind kind);
  ~Reader();

  // Starts the next message.
  io::Task<io::Fault> read_head();
  const Head& head() const { return head_; }
  // Why read_head() found the message malformed, as a sentence for its sender.
  std::string_view problem() const { return problem_; }

  // Appends the part of the body that has already arrived, which may be nothing.
  io::Fault take_body(std::string& out);
  // Waits for more of the body, and appends it.
  io::Task<io::Fault> read_some(std::string& out);
  // Puts the rest of the body in `out`, which is left with room for a parser's padding.
  // Bytes count against `allowance` as they come, so that a claimed length costs others nothing.
  io::Task<io::Fault> read_all(std::string& out, std::size_t limit, Allowance* allowance = nullptr);
  // Whether the message has been read to its end.
  bool done() const;

  // Reads into the buffer without parsing. False on a fault, or if the buffer is full at `max_bytes`.
  struct [[nodiscard]] Fill : io::Socket::Read {
    Reader& reader;
    bool await_resume() const { return reader.note_filled(Read::await_resume()); }
  };
  Fill fill(std::size_t max_bytes = kMaxBufferBytes);
  std::size_t buffer_bytes() const { return buffer_.size(); }
  std::size_t buffered_bytes() const { return end_ - begin_; }
  bool has_buffered() const { return begin_ != end_; }
  // Drops the line ends that some clients send between requests. Returns whether anything else is buffered.
  bool skip_blank_lines() {
    while (has_buffered() && (buffer_[begin_] == '\r' || buffer_[begin_] == '\n')) ++begin_;
    return has_buffered();
  }
  void discard_buffered() { begin_ = end_ = 0; }
  // Whether any byte has come since read_head() was last called.
  bool received_any() const { return received_any_; }

 private:
  struct Parser;

  io::Fault parse();
  bool note_filled(std::size_t bytes);
  io::Task<io::Fault> read_counted(std::string& out, Allowance* allowance);
  io::Task<io::Fault> read_uncounted(std::string& out, std::size_t limit, Allowance* allowance);
  io::Fault fill_failure() const;

  io::Socket& socket_;
  Kind kind_;
  std::unique_ptr<Parser> parser_;
  Head head_;
  std::string_view problem_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<std::uint64_t> remaining_;  // Of a body of known length, which bypasses the parser.
  bool received_any_ = false;
  bool was_filled_ = false;  // By the last read.
};

}  // namespace kvroute::http
