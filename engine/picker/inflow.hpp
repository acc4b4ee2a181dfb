#pragma once

#include "engine/grpc/stream.hpp"
#include "engine/http/allowance.hpp"
#include "engine/http/inbound.hpp"
#include "engine/picker/messages.hpp"

namespace kvroute::picker {

// Reads the request or the response that a gateway shows us, from the messages of its stream. A request fails with
// Fault::closed if a response comes in its place, which is then left to be read.
class Inflow final : public http::Inbound {
 public:
  // `max_piece_bytes` is for one message's part of the body.
  Inflow(grpc::Stream& stream, Side side, std::size_t max_piece_bytes)
      : stream_(stream), side_(side), max_piece_bytes_(max_piece_bytes) {}

  io::Task<io::Fault> read_head();
  // Bytes count against `allowance` as they come.
  io::Task<io::Fault> read_all(std::string& out, std::size_t limit, http::Allowance* allowance);
  // What has been taken of the body, for the next read to begin with.
  void put_back(std::string body) { put_back_ = std::move(body); }
  // There is no reply, for this reason.
  void fail(io::Fault why) { head_fault_ = why; }

  io::Fault fault() const override { return head_fault_; }
  const http::Head& head() const override { return head_; }
  io::Fault take_body(std::string& out) override;
  io::Task<io::Fault> read_some(std::string& out) override;
  io::Task<io::Fault> read_all(std::string& out, std::size_t limit) override { return read_all(out, limit, nullptr); }
  bool done() const override { return has_ended_ && put_back_.empty(); }
  bool has_ended_by_closing() const override { return false; }
  void expire_at(Time deadline) override { deadline_ = deadline; }
  void close(io::Fault why) override;

  // What the gateway has sent so far, and waits for an answer to.
  bool has_body() const { return has_body_; }
  bool has_trailers() const { return has_trailers_; }
  // Those of the request's headers that are not in its head, since a client must not name a destination.
  const std::vector<std::string>& hidden_headers() const { return hidden_headers_; }
  const std::optional<Endpoints>& subset() const { return subset_; }
  // A WebSocket's request has no end, and its client waits for our answer.
  bool is_upgrade() const { return head_.method == "GET" && head_.headers.find("upgrade"); }
  bool has_other_mode() const { return has_other_mode_; }

 private:
  // Nothing if none has come, or on a fault.
  std::optional<Message> next_message();
  void take_head(Message& message);
  void take_header(std::string_view name, std::string_view value);
  io::Task<> wait();

  grpc::Stream& stream_;
  const Side side_;
  const std::size_t max_piece_bytes_;
  http::Head head_;
  std::vector<std::string> hidden_headers_;
  std::optional<Endpoints> subset_;
  std::string put_back_;
  Time deadline_ = kNever;
  io::Fault head_fault_ = io::Fault::none, fault_ = io::Fault::none;
  bool has_head_ = false, has_body_ = false, has_trailers_ = false, has_ended_ = false, has_other_mode_ = false;
};

}  // namespace kvroute::picker
