#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "registry/estimates/cost_fit.hpp"

namespace kvroute {

// What workers that were described alike have shown of their costs. All their samples fit one curve. A worker whose
// own are clearly off that curve gets a factor, and the others look exactly alike, since noise would make one of them
// everybody's favourite. Samples age, so a worker that looked slow and got no more requests is tried again.
class SharedCosts {
 public:
  using WorkerKey = std::uint64_t;

  // Costs that were `stated` stay until others fit clearly better. Those from an `earlier` run of the router stay until
  // there are samples enough to replace them.
  SharedCosts(const std::optional<CostModel>& stated, const std::optional<LearnedCosts>& earlier);

  // Returns whether it is time for a review.
  bool add(WorkerKey worker, const CostSample& sample);
  // Fits the curve again. `workers` are in the group now.
  void review(std::size_t workers);
  // Nothing before the first review.
  std::optional<LearnedCosts> of(WorkerKey worker) const;

 private:
  struct Entry {
    WorkerKey worker;
    CostSample sample;
  };

  // A worker's times over those of the usual one. The fit allows for a small difference too, or it would blame a slow
  // worker's times on its larger batch.
  struct Factor {
    double measured, clear;
  };

  void fit_curve();
  void fit_factors();

  CostModel prior_, curve_;
  bool is_stated_;
  bool keeps_prior_ = true;
  double error_ = 1;
  double usual_factor_ = 1;  // The whole fleet may have changed sooner than the curve can.
  std::unordered_map<WorkerKey, Factor> factors_;
  std::deque<Entry> entries_;           // The newest first.
  std::deque<Entry> calm_, saturated_;  // Those for the curve.
  std::size_t added_ = 0, next_review_, reviews_ = 0;
};

}  // namespace kvroute
