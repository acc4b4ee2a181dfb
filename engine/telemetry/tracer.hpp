#pragma once

#include <deque>
#include <mutex>

#include "engine/config/live_config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/http/client.hpp"
#include "engine/io/periodic.hpp"
#include "engine/telemetry/request_summary.hpp"

namespace kvroute {

// Nothing unless the request is sampled. A valid `traceparent` decides that, and otherwise chance does.
std::optional<TraceContext> join_trace(std::string_view traceparent, double sample);
// The header for a worker, whose own spans then stand below that of this attempt.
std::string traceparent_for(const TraceContext& trace, std::size_t attempt);

// Sends sampled requests to an OpenTelemetry collector, as spans in OTLP's JSON over HTTP.
class Tracer {
 public:
  Tracer(const LiveConfig& config, Counters& counters, http::Client& client)
      : config_(config), counters_(counters), client_(client), sender_(client.loop()) {}

  // Thread: the client's loop.
  void start() {
    sender_.start("the export of traces", [this] { return send_some(); });
  }
  // Never waits: a request that finds the queue full is dropped, and counted. Thread: any.
  void add(std::shared_ptr<const RequestSummary> request);

 private:
  io::Task<Time> send_some();

  const LiveConfig& config_;
  Counters& counters_;
  http::Client& client_;
  io::Periodic sender_;
  bool is_failing_ = false;
  std::mutex mutex_;
  std::deque<std::shared_ptr<const RequestSummary>> queue_;
};

}  // namespace kvroute
