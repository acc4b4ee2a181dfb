#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace kvroute::http {

// One holder's part of a limited total that threads share, such as the bytes of all bodies in memory.
class Allowance {
 public:
  Allowance(std::atomic<std::size_t>& total, std::size_t limit) : total_(total), limit_(limit) {}
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { release(); }

  // An empty part of the same total.
  Allowance another() const { return {total_, limit_}; }
  // False if that takes the total over its limit. It counts either way, until release().
  bool grow_to(std::size_t amount) {
    if (amount <= held_) return true;
    const std::size_t more = amount - std::exchange(held_, amount);
    return (total_ += more) <= limit_;
  }
  void release() {
    if (held_ != 0) total_ -= std::exchange(held_, 0);
  }

 private:
  std::atomic<std::size_t>& total_;
  std::size_t limit_;
  std::size_t held_ = 0;
};

}  // namespace kvroute::http
