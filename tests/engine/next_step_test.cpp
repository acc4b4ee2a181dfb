#include "engine/pipeline/next_step.hpp"

#include "support.hpp"

namespace kvroute {
namespace {

TEST(NextStep, each_ending_has_its_steps) {
  using enum Step;
  using End = Attempt::End;
  // The steps are those after the same ending, four times in a row.
  const std::vector<std::pair<Attempt, std::array<Step, 4>>> table = {
      {{.next = Next::stop, .is_in_vain = true, .has_another_model = true}, {stop, stop, stop, stop}},
      {{.next = Next::retry, .may_retry = true}, {plan_again, plan_again, plan_again, plan_again}},
      {{.next = Next::retry}, {stop, stop, stop, stop}},
      {{.next = Next::replan}, {plan_again, plan_again, plan_again, plan_again}},
      {{.next = Next::retry, .has_busy_worker = true}, {stop, stop, stop, stop}},
      {{.next = Next::retry, .is_resuming = true, .has_busy_worker = true},
       {await_busy_worker, await_busy_worker, await_busy_worker, stop}},
      {{.next = Next::guess_again}, {stop_guessing, stop_guessing, stop_guessing, stop_guessing}},
      {{.next = Next::retry, .has_another_model = true}, {stop, stop, stop, stop}},
      {{.next = Next::retry, .is_in_vain = true, .has_another_model = true, .may_await_model = true},
       {next_model, next_model, next_model, next_model}},
      {{.next = Next::move, .is_in_vain = true, .may_await_model = true}, {await_model, await_model, stop, stop}},
      {{.end = End::refused, .is_in_vain = true}, {stop, stop, stop, stop}},
      {{.end = End::refused, .is_in_vain = true, .has_another_model = true},
       {next_model, next_model, next_model, next_model}},
      {{.end = End::refused, .has_new_model = true}, {await_model, await_model, await_model, await_model}},
      {{.next = Next::stop, .has_new_model = true}, {stop, stop, stop, stop}},
      {{.end = End::refused_for_good, .is_in_vain = true, .has_another_model = true}, {stop, stop, stop, stop}},
      {{.end = End::doubted}, {plan_again, plan_again, plan_again, run_anyway}},
      {{.end = End::doubted, .needs_prefill_worker = true}, {await_weights, await_weights, await_weights, run_anyway}},
      {{.end = End::doubted, .is_resuming = true}, {plan_again, plan_again, plan_again, stop}}};
  for (std::size_t row = 0; row < table.size(); ++row) {
    Steps steps;
    for (const Step expected : table[row].second) EXPECT_EQ(steps.after(table[row].first), expected) << "row " << row;
  }
}

}  // namespace
}  // namespace kvroute
