#pragma once

#include <map>
#include <mutex>
#include <string>

namespace kvroute {

// Counts the requests that wait for a model's first worker, for an autoscaler to see. Thread: any.
class ModelWaits {
 public:
  using Counts = std::map<std::string, std::size_t>;

  // One request's place in the count, for as long as it lives.
  class Place {
   public:
    // `name` is from the config.
    Place(ModelWaits& waits, const std::string& name) : waits_(waits) {
      const std::scoped_lock lock(waits_.mutex_);
      count_ = &waits_.counts_[name];
      ahead_ = (*count_)++;
    }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() {
      const std::scoped_lock lock(waits_.mutex_);
      --*count_;
    }

    // How many were waiting when it came.
    std::size_t ahead() const { return ahead_; }

   private:
    ModelWaits& waits_;
    std::size_t* count_;
    std::size_t ahead_;
  };

  Counts counts() const {
    const std::scoped_lock lock(mutex_);
    return counts_;
  }

 private:
  mutable std::mutex mutex_;
  Counts counts_;
};

}  // namespace kvroute
