#pragma once

#include <map>

#include "bench/live/replay.hpp"
#include "engine/http/client.hpp"

namespace kvroute::bench {

// Sends a workload's requests as chats, and times their replies. For one loop.
class Caller {
 public:
  struct Failure {
    std::string message;  // Empty if there was none.
    Duration retry_after = std::chrono::seconds(1);
  };

  Caller(const Workload& workload, const ReplaySettings& settings, io::Loop& loop);

  // Finds the model, and starts the clock. Returns what is wrong with the address, if anything.
  io::Task<std::string> begin();
  const std::string& model() const { return model_; }
  // From the first address.
  io::Task<http::Fetched> get(std::string_view path);
  Time began() const { return began_; }
  double now_s() const { return to_seconds(io::now() - began_); }

  // Fills in the sample, but for its arrival.
  io::Task<Failure> send(const TraceRequest& request, Sample& sample, io::Cancel& cancel);
  // As far as x-kvroute-worker has told them apart.
  std::size_t workers() const { return workers_.size(); }

 private:
  std::string body_for(const TraceRequest& request) const;
  io::Task<Failure> read_reply(http::Inbound& reader, Sample& sample);
  void read_event(std::string_view data, Sample& sample, Failure& failure) const;

  const Workload& workload_;
  const ReplaySettings& settings_;
  std::string model_;
  std::string key_header_;
  http::Client client_;
  Time began_;
  std::map<std::string, std::uint32_t> workers_;
  std::uint64_t sent_ = 0;
};

}  // namespace kvroute::bench
