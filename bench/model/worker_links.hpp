#pragma once

#include <algorithm>
#include <vector>

#include "bench/model/worker_model.hpp"

namespace kvroute::bench {

// The links between workers. Each worker sends one transfer at a time, and receives one.
class WorkerLinks {
 public:
  struct Speed {
    double token_s = 0;  // 0 if there are no links.
    double latency_s = 0.02;

    static double token_s_at(double gigabytes_per_s, double kv_bytes_per_token) {
      return gigabytes_per_s > 0 ? kv_bytes_per_token / (gigabytes_per_s * 1e9) : 0;
    }
  };

  WorkerLinks(std::size_t workers, Speed speed) : speed_(speed), sends_until_s_(workers), receives_until_s_(workers) {}

  // Returns when it ends.
  double transfer(std::size_t from, std::size_t to, std::uint64_t tokens, double now_s) {
    const double start_s = std::max({now_s + speed_.latency_s, sends_until_s_[from], receives_until_s_[to]});
    return sends_until_s_[from] = receives_until_s_[to] = start_s + speed_.token_s * static_cast<double>(tokens);
  }

 private:
  Speed speed_;
  std::vector<double> sends_until_s_, receives_until_s_;
};

}  // namespace kvroute::bench
