#pragma once

#include "engine/plugin_host/strategy.hpp"
#include "registry/registry.hpp"

namespace kvroute {

// Judges workers by their answers: ejects those that keep failing or have gone silent, and starts them slowly.
class Outliers {
 public:
  Outliers(Registry& registry, const HealthPolicy& policy, LogSink log)
      : registry_(registry), policy_(policy), log_(std::move(log)) {}

  void asked(Worker& worker, Time now) const;
  // One of these two follows each asked().
  void answered(Worker& worker, Duration after, Time now);
  void went_unanswered(Worker& worker, Time now);
  // A failure that was the worker's doing.
  void blame(Worker& worker, Time now);

  // One that the request may have caused.
  void note_unblamed_failure(Worker& worker, Time now) const;

  // A worker whose streams drip, at a tenth of another's pace and with no prefill to explain it, is passed over.
  void note_pace(Worker& worker, Duration per_token, Time now);

  // Leaves out those that are starting slowly and whose turn it is not, unless no other would be left.
  void hold_back(std::vector<Worker*>& workers, std::uint64_t turn, Time now) const;

 private:
  void eject(Worker& worker, std::string_view why, Time now);

  Registry& registry_;
  const HealthPolicy& policy_;
  LogSink log_;
  double longest_wait_s_ = 0;  // For an answer, lately, from any worker.
};

}  // namespace kvroute
