#pragma once

#include <map>
#include <mutex>
#include <string>

namespace kvroute {

// Counts the requests that wait for a model's first worker, for an autoscaler to see. Thread: any.
class ModelWaits {
 public:
  using Counts = std::map<std::string, std::size_t>;

  // One request's place in the counts, for as long as it lives.
  class Place {
   public:
    // `model` is from the config.
    Place(ModelWaits& waits, const std::string& model, const std::string& tenant) : waits_(waits) {
      const std::scoped_lock lock(waits_.mutex_);
      model_ = waits_.by_model_.try_emplace(model).first;
      tenant_ = waits_.by_tenant_.try_emplace(tenant).first;
      ahead = model_->second++;
      tenants_ahead = tenant_->second++;
    }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() {
      const std::scoped_lock lock(waits_.mutex_);
      --model_->second;
      if (--tenant_->second == 0) waits_.by_tenant_.erase(tenant_);
    }

    // How many were waiting when it came: for its model, and of its tenant's.
    std::size_t ahead = 0, tenants_ahead = 0;

   private:
    ModelWaits& waits_;
    Counts::iterator model_, tenant_;
  };

  Counts counts() const {
    const std::scoped_lock lock(mutex_);
    return by_model_;
  }

 private:
  mutable std::mutex mutex_;
  Counts by_model_, by_tenant_;
};

}  // namespace kvroute
