// What a request does after each attempt, as one function with no I/O.
#pragma once

#include <cstddef>

namespace kvroute {

// What an attempt asks for.
enum class Next {
  stop,
  retry,
  move,            // The worker has died or frozen. Its load moves to another, and does not grow.
  retry_if_sound,  // The answer is a proper one, and better than what a worker that is down or ejected would give.
  second_opinion,  // A 400, 401 or 404 that another worker might not give.
  guess_again,     // The worker did not know the model as an adapter either.
  search,          // What the request asks about may be stored on another worker.
  resume,          // A stream has broken after its first token, and another worker is to write the rest.
  amend,           // The worker is sound, and has shown what the request or its plan must be like.
  replan,          // A transfer has failed, and the worker that was to get the KV may well be sound.
};

// What has come of asking the routing core for a plan, and of running that.
struct Attempt {
  enum class End {
    ran,
    doubted,           // It has not been run yet, since it rests on weights that may have changed.
    refused,           // For something that another model may not lack.
    refused_for_good,  // For its tenant's limit, or the router's stop, or a wait that covered all of its models.
  };
  End end = End::ran;
  Next next = Next::stop;
  bool may_retry = false;  // The limits and budgets of retries allow what `next` asks for.
  bool is_resuming = false;
  bool needs_prefill_worker = false;
  bool has_busy_worker = false;  // One has answered 429.
  // All has failed through the fleet's fault, and the client has had no reply. Only then is another model of any use.
  bool is_in_vain = false;
  bool has_another_model = false;
  bool may_await_model = false;  // None of its models has a worker now, and its wait_s is not over.
  bool has_new_model = false;    // The client has had no reply, and a reload has given its model's name another model.
};

enum class Step {
  stop,
  run_anyway,  // The doubted plan. Each flow refuses the KV itself.
  plan_again,
  await_weights,  // Each of these three, and then plan again.
  await_busy_worker,
  stop_guessing,  // That the model is an adapter. The router's own refusal says what is on offer.
  next_model,
  await_model,
};

// Counts the steps that could repeat for ever, over one request's life.
class Steps {
 public:
  Step after(const Attempt& attempt);

 private:
  Step leave_model(const Attempt& attempt);

  std::size_t doubts_ = 0, pauses_ = 0, model_waits_ = 0;
};

}  // namespace kvroute
