#include "engine/data_plane/relay.hpp"

#include "engine/data_plane/stream_opening.hpp"
#include "engine/data_plane/usage_reader.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

using io::Fault;

bool is_routers_header(std::string_view name) {
  return equals_ignoring_case(name, "x-request-id") || equals_ignoring_case(name.substr(0, 10), "x-kvroute-");
}

Outcome outcome_of(unsigned status) {
  if (status < 400) return Outcome::ok;
  return status < 500 ? Outcome::refused : Outcome::failed;
}

}  // namespace

io::Task<> Relay::run() {
  http::Reader& reader = reply.reader();
  io::Socket& upstream = reply.socket();
  const io::Cancel::Scope scope(&exchange.cancel, [&upstream] { upstream.close(Fault::cancelled); });

  const http::Head& head = reader.head();
  Outcome outcome = outcome_of(head.status);
  std::string piece;
  head.headers.forward(piece, is_routers_header);
  exchange.begin(head.status, head.reason, piece.append(router_headers), head.content_length);
  piece.clear();

  StreamOpening opening;
  UsageReader usage;
  Fault fault = reader.take_body(piece);
  for (bool started = false; fault == Fault::none;) {
    if (streamed && !piece.empty()) {
      started = true;
      upstream.expire_at(kNever);  // The time that the client takes is not the worker's.
      const StreamOpening::Kind opened = outcome == Outcome::ok ? opening.take(piece) : StreamOpening::Kind::not_yet;
      if (opened == StreamOpening::Kind::token) lease.first_token();
      if (opened == StreamOpening::Kind::error) outcome = Outcome::failed;
    }
    const bool last = reader.done();
    usage.take(piece);
    if (last || usage.at_end_of_events()) lease.finish(outcome, usage.usage());
    const bool sent = co_await exchange.send(piece, last);
    if (last || !sent) co_return;
    piece.clear();
    if (started) upstream.expire_at(io::now() + idle_timeout);
    fault = co_await reader.read_some(piece);
  }
  if (fault == Fault::cancelled) co_return;
  lease.finish(Outcome::failed);
  log::warn("worker {} {} in the middle of a reply", worker.id, io::describe(fault));
}

}  // namespace kvroute
