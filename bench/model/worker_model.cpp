#include "bench/model/worker_model.hpp"

#include <algorithm>
#include <utility>

namespace kvroute::bench {
namespace {

std::uint64_t final_context(const Job& job) { return std::uint64_t{job.input_tokens} + job.output_tokens; }

}  // namespace

WorkerModel::WorkerModel(CostModel costs, BlockCache& cache, Scheduling scheduling, HostTier host)
    : costs_(costs), cache_(&cache), scheduling_(scheduling), host_tokens_(host.tokens), host_load_s_(host.load_s) {
  if (host.tokens != 0) host_.emplace(host.tokens / cache.block_tokens(), cache.block_tokens());
}

std::shared_ptr<KvBatch> WorkerModel::publish_events() {
  auto events = std::make_shared<KvBatch>();
  cache_->publish(events, Tier::gpu);
  if (host_) host_->publish(events, Tier::host);
  return events;
}

std::size_t WorkerModel::own_blocks(const Job& job) const {
  const std::size_t all = (final_context(job) + cache_->block_tokens() - 1) / cache_->block_tokens();
  return all - std::min(all, job.blocks.size());
}

std::uint64_t WorkerModel::reusable(const BlockCache& cache, const Job& job) const {
  const std::uint64_t held = cache.held_tokens(job.blocks);
  if (!scheduling_.is_hybrid) return held;
  std::uint64_t blocks = std::min<std::uint64_t>(held, job.input_tokens - 1) / cache.block_tokens();
  while (blocks != 0 && !cache.has_state(job.blocks[blocks - 1])) --blocks;
  return blocks * cache.block_tokens();
}

// `held` are the tokens that full attention had, and `hit` those that could be reused.
void WorkerModel::save_states(BlockCache& cache, const Job& job, std::uint64_t held, std::uint64_t hit) const {
  if (!scheduling_.is_hybrid) return;
  for (const std::uint64_t tokens : {hit, held, std::uint64_t{job.input_tokens}}) {
    const std::uint64_t blocks = std::min<std::uint64_t>(tokens, job.input_tokens - 1) / cache.block_tokens();
    if (blocks != 0 && blocks <= job.blocks.size()) cache.save_state(job.blocks[blocks - 1]);
  }
}

bool WorkerModel::start(Waiting& next) {
  const Job& job = next.job;
  if (scheduling_.batch_limit != 0 && running_ >= scheduling_.batch_limit) return false;
  const std::uint64_t dense = scheduling_.is_hybrid ? held_tokens(job.blocks) : 0;
  std::uint64_t held = std::max<std::uint64_t>(reusable(*cache_, job), job.loaded_tokens);
  if (!scheduling_.has_memory) {
    cache_->use(job.blocks, {job.attempt_id});
  } else if (!cache_->pin(job.blocks, own_blocks(job), job.attempt_id)) {
    return false;
  }
  if (host_) {
    const std::uint64_t loaded = std::max(reusable(*host_, job), held) - held;
    loading_tokens_ += loaded;
    held += loaded;
    host_->use(job.blocks);
    save_states(*host_, job, dense, held);
  }
  save_states(*cache_, job, dense, held);
  ++running_;
  next.scheduled = true;
  next.position = next.cached = static_cast<std::uint32_t>(std::min<std::uint64_t>(held, job.input_tokens - 1));
  hits_ = {hits_.tokens + job.input_tokens, hits_.cached + next.cached};
  return true;
}

void WorkerModel::end(const Job& job, bool is_whole) {
  --running_;
  if (scheduling_.has_memory) cache_->unpin(job.blocks, own_blocks(job));
  if (!is_whole || job.output_blocks.empty()) return;
  cache_->use(job.output_blocks,
              {job.attempt_id, job.blocks.empty() ? std::nullopt : std::optional(job.blocks.back())});
  cache_->use(job.blocks);
}

void WorkerModel::cancel(std::uint64_t id) {
  if (const auto found = std::ranges::find_if(waiting_, [&](const Waiting& each) { return each.job.id == id; });
      found != waiting_.end()) {
    if (found->scheduled) end(found->job, false);
    waiting_.erase(found);
  }
  const auto found = std::ranges::find_if(decoding_, [&](const auto& each) { return each.second.id == id; });
  if (found == decoding_.end()) return;
  context_tokens_ -= final_context(found->second) - (found->first - steps_);
  end(found->second, false);
  decoding_.erase(found);
}

double WorkerModel::begin_step() {
  double seconds = costs_.decode_step_s(static_cast<double>(decoding_.size()), static_cast<double>(context_tokens_));
  std::uint32_t room = costs_.chunk_tokens;
  const std::uint32_t longest = scheduling_.long_prefill_tokens != 0 ? scheduling_.long_prefill_tokens : room;
  for (auto next = waiting_.begin(); next != waiting_.end() && room != 0 && (next->scheduled || start(*next)); ++next) {
    const std::uint32_t piece = std::min({room, longest, next->job.input_tokens - next->position});
    seconds += costs_.work_s(next->position, next->position + piece);
    next->position += piece;
    room -= piece;
  }
  return seconds + host_load_s_ * static_cast<double>(std::exchange(loading_tokens_, 0));
}

const WorkerModel::StepResult& WorkerModel::end_step() {
  result_.first_tokens.clear();
  result_.finished.clear();
  ++steps_;
  context_tokens_ += decoding_.size();
  for (auto next = waiting_.begin(); next != waiting_.end() && next->scheduled;) {
    const Job& job = next->job;
    if (next->position != job.input_tokens) {
      ++next;
      continue;
    }
    result_.first_tokens.push_back({job.id, next->cached});
    context_tokens_ += job.input_tokens + 1;
    decoding_.emplace(steps_ + job.output_tokens - 1, job);
    next = waiting_.erase(next);
  }
  for (; !decoding_.empty() && decoding_.begin()->first == steps_; decoding_.erase(decoding_.begin())) {
    const Job& job = decoding_.begin()->second;
    result_.finished.push_back(job.id);
    context_tokens_ -= final_context(job);
    end(job, true);
  }
  return result_;
}

CostModel scaled(const CostModel& costs, double shrink, double speed) {
  const double factor = shrink / speed;
  return {costs.step_s * factor,
          costs.token_s * factor,
          costs.attention_s * factor * shrink,
          costs.decode_s * factor,
          costs.context_s * factor * shrink,
          costs.chunk_tokens,
          costs.prompt_s * factor,
          costs.lag_s};
}

}  // namespace kvroute::bench
