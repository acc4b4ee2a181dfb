#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

// One request that a worker took.
struct Recorded {
  double arrived_unix_s = 0;
  std::string model, adapter, tenant, session;
  Prompt prompt;  // With its knowledge in front.
  Usage usage;
  double took_s = 0;
  std::string_view transfer;  // The name of its kind, if KV was moved between workers.
  std::uint32_t moved_tokens = 0;
  bool is_tenant_listed = false;  // Then its name is the operator's, and no secret.
  std::int32_t priority = 0;
  std::vector<std::pair<std::string, std::string>> headers;
};

// Appends traffic to a trace for kvroute-bench, from a thread of its own. Hashes are salted with a secret that dies
// with the process, so that no guess at a prompt or a name can be checked against the file.
class Recorder {
 public:
  // Throws InputError if the file cannot be opened.
  Recorder(const std::string& path, Counters& counters);
  // Writes what is left.
  ~Recorder();

  // Never waits for the disk: a record that finds the queue full is dropped, and counted.
  void add(Recorded record);

 private:
  void keep_writing();
  std::string line_for(const Recorded& record);
  double size_per_token(const Recorded& record);
  std::uint64_t salted(std::string_view bytes) const;

  Descriptor file_;
  Counters& counters_;
  std::string salt_;
  std::map<std::string, double> bytes_per_token_;  // By model.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Recorded> queue_;
  std::size_t queued_bytes_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace kvroute
