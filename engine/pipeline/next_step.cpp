#include "engine/pipeline/next_step.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMostRepeats = 3;

}  // namespace

Step Steps::after(const Attempt& attempt) {
  switch (attempt.end) {
    case Attempt::End::refused_for_good:
      return Step::stop;
    case Attempt::End::refused:
      return leave_model(attempt);
    case Attempt::End::doubted:
      ++doubts_;
      if (doubts_ > kMostRepeats) return attempt.is_resuming ? Step::stop : Step::run_anyway;
      return attempt.needs_prefill_worker ? Step::await_weights : Step::plan_again;
    case Attempt::End::ran:
      break;
  }
  if (attempt.next == Next::stop) return Step::stop;
  // The routing core bounds how often a transfer can fail, and whoever amends bounds that.
  if (attempt.next == Next::replan || attempt.next == Next::amend || attempt.may_retry) return Step::plan_again;
  // A stream that has begun is worth a short wait for a worker that is only busy.
  if (attempt.is_resuming && attempt.has_busy_worker && pauses_ < kMostRepeats) {
    ++pauses_;
    return Step::await_busy_worker;
  }
  return attempt.next == Next::guess_again ? Step::stop_guessing : leave_model(attempt);
}

Step Steps::leave_model(const Attempt& attempt) {
  if (!attempt.is_in_vain && !attempt.has_new_model) return Step::stop;
  doubts_ = 0;
  if (attempt.has_new_model) return Step::await_model;  // Once for each reload.
  if (attempt.has_another_model) return Step::next_model;
  // The last worker may have gone just as the request was sent to it.
  ++model_waits_;
  return attempt.may_await_model && model_waits_ < kMostRepeats ? Step::await_model : Step::stop;
}

}  // namespace kvroute
