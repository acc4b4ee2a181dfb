#include "bench/model/worker_model.hpp"

#include <algorithm>

namespace kvroute::bench {

void WorkerModel::cancel(std::uint64_t id) {
  std::erase_if(waiting_, [&](const Waiting& each) { return each.job.id == id; });
  const auto found = std::ranges::find_if(decoding_, [&](const auto& each) { return each.second.id == id; });
  if (found == decoding_.end()) return;
  context_tokens_ -= found->second.final_context - (found->first - steps_);
  decoding_.erase(found);
}

double WorkerModel::begin_step() {
  double seconds = costs_.decode_step_s(static_cast<double>(decoding_.size()), static_cast<double>(context_tokens_));
  std::uint32_t room = costs_.chunk_tokens;
  for (auto next = waiting_.begin(); next != waiting_.end() && room != 0; ++next) {
    const Job& job = next->job;
    if (!next->scheduled) {
      const std::uint64_t held = std::max<std::uint64_t>(cache_->held_tokens(job.blocks), job.loaded_tokens);
      next->scheduled = true;
      next->position = next->cached = static_cast<std::uint32_t>(std::min<std::uint64_t>(held, job.input_tokens - 1));
      cache_->use(job.blocks);
    }
    const std::uint32_t piece = std::min(room, job.input_tokens - next->position);
    seconds += costs_.work_s(next->position, next->position + piece);
    next->position += piece;
    room -= piece;
  }
  return seconds;
}

const WorkerModel::StepResult& WorkerModel::end_step() {
  result_.first_tokens.clear();
  result_.finished.clear();
  ++steps_;
  context_tokens_ += decoding_.size();
  for (; !waiting_.empty() && waiting_.front().position == waiting_.front().job.input_tokens; waiting_.pop_front()) {
    const Job& job = waiting_.front().job;
    result_.first_tokens.push_back({job.id, waiting_.front().cached});
    context_tokens_ += job.input_tokens + 1;
    decoding_.emplace(steps_ + job.output_tokens - 1,
                      Decoding{job.id, std::uint64_t{job.input_tokens} + job.output_tokens});
  }
  for (; !decoding_.empty() && decoding_.begin()->first == steps_; decoding_.erase(decoding_.begin())) {
    result_.finished.push_back(decoding_.begin()->second.id);
    context_tokens_ -= decoding_.begin()->second.final_context;
  }
  return result_;
}

}  // namespace kvroute::bench
