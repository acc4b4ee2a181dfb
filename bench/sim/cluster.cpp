#include "bench/sim/cluster.hpp"

#include <utility>

#include "base/hash.hpp"

namespace kvroute::bench {

Cluster::Cluster(const Workload& workload, const Setting& setting, Caches caches, std::uint64_t seed)
    : workload_(workload), setting_(setting), flights_(workload.requests.size()), samples_(workload.requests.size()) {
  std::uint64_t all_tokens = 0;
  for (std::size_t i = 0; i < setting.worker_count(); ++i) all_tokens += setting.cache_of(i);
  if (caches != Caches::own)
    caches_.emplace_back(caches == Caches::pooled ? all_tokens / workload.block_tokens : SIZE_MAX,
                         workload.block_tokens);
  for (std::size_t i = 0; i < setting.worker_count(); ++i) {
    if (caches == Caches::own) caches_.emplace_back(setting.cache_of(i) / workload.block_tokens, workload.block_tokens);
    Scheduling scheduling = setting.scheduling_of(i);
    // A worker that waited for room in a shared cache would not be woken by the others.
    scheduling.has_memory = scheduling.has_memory && caches == Caches::own;
    nodes_.push_back(
        {WorkerModel(setting.costs_of(i), caches_.back(), scheduling, setting.host_tier_of(i)), &caches_.back()});
    if (setting.events != 0 && caches == Caches::own) nodes_.back().events = nodes_.back().model.publish_events();
  }
  for (std::size_t i = 0; i < samples_.size(); ++i) samples_[i].arrival_s = workload.requests[i].at_s / setting.load;
  if (!setting.is_closed_loop()) return;
  schedule_turns(users_.emplace(workload, seed)
                     .start(static_cast<std::size_t>(setting.users), setting.seconds, setting.steady != 0),
                 0);
}

void Cluster::schedule_turns(const std::vector<Users::Due>& due, double now) {
  for (const auto [agent, after_s] : due) schedule(now + after_s / setting_.speed, Event::Kind::turn, agent);
}

void Cluster::send_turn(std::size_t agent, double now, Driver& driver) {
  turns_.push_back({users_->request(agent), agent});
  flights_.emplace_back();
  samples_.push_back({.arrival_s = now});
  arrive(turns_.size() - 1, now, driver);
}

// Another client keeps each of its sessions on one worker.
void Cluster::arrive(std::size_t request, double now, Driver& driver) {
  const TraceRequest& asked = this->request(request);
  const std::uint64_t lot = mix(2, asked.session != 0 ? asked.session : request);
  is_foreign_.resize(samples_.size());
  is_foreign_[request] = static_cast<double>(lot % 1000) < 1000 * setting_.foreign_share;
  if (!is_foreign_[request]) return driver.arrive(request, now);
  dispatch(request, {lot / 1000 % nodes_.size(), asked.documents}, now);
}

void Cluster::refuse(std::size_t request, double retry_at_s) {
  samples_[request].refused = !users_;
  if (!users_) return;
  ++samples_[request].tries_refused;
  schedule(retry_at_s, Event::Kind::retry, request);
}

void Cluster::finish(std::size_t request, double now, Driver& driver) {
  samples_[request].finish_s = now;
  if (!is_foreign_[request]) driver.finish(request, now);
  if (users_) schedule_turns(users_->advance(turns_[request].agent), now);
}

Summary Cluster::summary(const std::function<bool(std::size_t request)>& counts) const {
  const Goal goal{setting_.goal_ttft_ms / 1e3, setting_.goal_token_ms / 1e3};
  std::vector<Sample> samples;
  for (std::size_t i = 0; i < is_foreign_.size(); ++i) {
    if (!is_foreign_[i] && (!counts || counts(i))) samples.push_back(samples_[i]);
  }
  if (!users_) return summarize("", samples, setting_.worker_count(), goal);
  for (Sample& sample : samples) sample.scale_back(setting_.shrink, setting_.speed);
  return summarize_turns("", samples, setting_.worker_count(), goal, setting_.seconds);
}

std::uint64_t Cluster::schedule(double at_s, Event::Kind kind, std::size_t subject) {
  events_.push({at_s, kind, ++serial_, subject});
  return serial_;
}

void Cluster::run(Driver& driver) {
  const std::size_t arrivals = workload_.requests.size();
  const std::size_t failing_at =
      setting_.fail_at > 0 ? static_cast<std::size_t>(setting_.fail_at * static_cast<double>(arrivals)) : SIZE_MAX;
  const double end_s = users_ ? setting_.seconds / setting_.speed : HUGE_VAL;
  if (users_ && setting_.fail_at > 0) schedule(setting_.fail_at * end_s, Event::Kind::failure, 0);
  for (std::size_t next = 0;;) {
    const double arrival_s = next < arrivals ? samples_[next].arrival_s : end_s;
    const double wake_s = driver.next_wake_s();
    if (!events_.empty() && events_.top().at_s <= std::min(arrival_s, wake_s)) {
      const Event event = events_.top();
      events_.pop();
      handle(event, driver);
    } else if (wake_s < arrival_s) {
      driver.process_queue(wake_s);
    } else if (next < arrivals) {
      if (next == failing_at) fail_worker(0, arrival_s, driver);
      arrive(next++, arrival_s, driver);
      driver.process_queue(arrival_s);
    } else {
      return;
    }
  }
}

void Cluster::handle(const Event& event, Driver& driver) {
  switch (event.kind) {
    case Event::Kind::step_end:
      if (!nodes_[event.subject].dead) end_step(event.subject, event.at_s, driver);
      break;
    case Event::Kind::reach:
      if (!nodes_[event.subject].stepping) begin_step(event.subject, event.at_s);
      break;
    case Event::Kind::turn:
      send_turn(event.subject, event.at_s, driver);
      return driver.process_queue(event.at_s);
    case Event::Kind::retry:
      driver.arrive(event.subject, event.at_s);
      return driver.process_queue(event.at_s);
    case Event::Kind::failure:
      fail_worker(event.subject, event.at_s, driver);
      return driver.process_queue(event.at_s);
    case Event::Kind::kv_arrival:
      if (flights_[event.subject].open) send(event.subject, event.at_s);
      break;
    case Event::Kind::transfer_start:
      advance_link(flights_[event.subject].kdn, event.at_s, event.subject);
      break;
    case Event::Kind::transfer_end:
      if (links_.at(event.subject).next_end == event.serial) advance_link(event.subject, event.at_s, std::nullopt);
      break;
  }
}

std::vector<std::uint64_t> Cluster::blocks_with(std::span<const std::uint32_t> documents,
                                                const TraceRequest& request) const {
  std::vector<std::uint64_t> blocks;
  std::uint64_t chain = 0;
  for (const std::uint32_t document : documents) {
    for (std::uint32_t i = 0; i < workload_.documents[document].tokens / workload_.block_tokens; ++i)
      blocks.push_back(chain = mix(chain, document));
  }
  for (const std::uint64_t block : request.blocks) blocks.push_back(mix(chain, block));
  return blocks;
}

std::uint64_t Cluster::held_tokens(std::size_t request, std::size_t worker) const {
  const TraceRequest& asked = this->request(request);
  return nodes_[worker].cache->held_tokens(asked.documents.empty() ? asked.blocks
                                                                   : blocks_with(asked.documents, asked));
}

void Cluster::dispatch(std::size_t request, const Dispatch& where, double now) {
  const TraceRequest& asked = this->request(request);
  Flight& flight = flights_[request];
  flight.job = {request, asked.input_tokens, asked.output_tokens, asked.blocks};
  flight.job.attempt_id = where.attempt_id;
  if (setting_.cache_output != 0) flight.job.output_blocks = asked.output_blocks;
  if (!where.documents.empty()) flight.job.blocks = flight.blocks = blocks_with(where.documents, asked);
  for (std::size_t i = 0; i < where.documents.size(); ++i) {
    const std::uint32_t tokens = workload_.documents[where.documents[i]].tokens;
    flight.job.input_tokens += tokens;
    flight.job.loaded_tokens += i < where.loaded_documents ? tokens : 0;
  }
  flight.open = true;
  Sample& sample = samples_[request];
  sample.worker = where.worker;
  sample.input_tokens = flight.job.input_tokens;
  sample.output_tokens = asked.output_tokens;
  if (where.kv_source)
    return move_kv(request, *where.kv_source, nodes_[*where.kv_source].model.held_tokens(flight.job.blocks), now);
  if (where.prefill_worker) {
    flight.prefill_worker = where.prefill_worker;
    flight.is_split = true;
    flight.decode_job = std::exchange(
        flight.job, {request, flight.job.input_tokens, 1, flight.job.blocks, 0, {}, where.prefill_attempt_id});
  }
  if (where.loaded_documents == 0) return send(request, now);

  const std::uint64_t held =
      std::min<std::uint64_t>(nodes_[where.worker].cache->held_tokens(flight.job.blocks), flight.job.loaded_tokens);
  flight.kdn = where.kdn;
  flight.transfer_bits =
      static_cast<double>(flight.job.loaded_tokens - held) * 8 * setting_.hardware_of(where.worker).kv_bytes_per_token;
  schedule(now + setting_.kdn_latency_ms / 1e3, Event::Kind::transfer_start, request);
}

void Cluster::move_kv(std::size_t request, std::size_t source, std::uint64_t tokens, double now) {
  Job& job = flights_[request].job;
  const std::size_t reader = *samples_[request].worker;
  job.loaded_tokens = static_cast<std::uint32_t>(std::min<std::uint64_t>(tokens, job.input_tokens));
  const std::uint64_t held = std::min<std::uint64_t>(nodes_[reader].model.held_tokens(job.blocks), job.loaded_tokens);
  schedule(worker_links_.transfer(source, reader, job.loaded_tokens - held, now), Event::Kind::kv_arrival, request);
}

void Cluster::hand_over(std::size_t request, std::uint32_t cached_tokens, double now, Driver& driver) {
  Flight& flight = flights_[request];
  const std::size_t source = *std::exchange(flight.prefill_worker, std::nullopt);
  samples_[request].cached_tokens = cached_tokens;
  driver.prefilled(request, cached_tokens, now);
  flight.job = flight.decode_job;
  if (!nodes_[*samples_[request].worker].dead) return move_kv(request, source, flight.job.input_tokens, now);
  flight.open = false;
  finish(request, now, driver);
}

void Cluster::advance_link(std::size_t kdn, double now, std::optional<std::size_t> joining) {
  Link& link = links_.at(kdn);
  const double bits_per_s = setting_.bandwidth_mbps(kdn) * 1e6;
  if (!link.transfers.empty())
    link.served_bits += (now - link.updated_s) * bits_per_s / static_cast<double>(link.transfers.size());
  link.updated_s = now;
  if (joining) {
    link.transfers.emplace(link.served_bits + flights_[*joining].transfer_bits, *joining);
  } else {
    send(link.transfers.extract(link.transfers.begin()).mapped(), now);
  }
  if (link.transfers.empty()) return;
  const double left_bits = std::max(link.transfers.begin()->first - link.served_bits, 0.0);
  link.next_end = schedule(now + left_bits * static_cast<double>(link.transfers.size()) / bits_per_s,
                           Event::Kind::transfer_end, kdn);
}

void Cluster::send(std::size_t request, double now) {
  const std::size_t worker = flights_[request].prefill_worker.value_or(*samples_[request].worker);
  if (nodes_[worker].dead) return;
  // A worker tokenizes one prompt after another.
  const CostModel costs = setting_.costs_of(worker);
  auto& inbox = nodes_[worker].inbox;
  const double free_s = std::max(now + costs.lag_s, inbox.empty() ? 0 : inbox.back().first);
  inbox.emplace_back(free_s + costs.prompt_s * flights_[request].job.input_tokens, request);
  schedule(nodes_[worker].inbox.back().first, Event::Kind::reach, worker);
}

void Cluster::begin_step(std::size_t worker, double now) {
  Node& node = nodes_[worker];
  for (; !node.inbox.empty() && node.inbox.front().first <= now; node.inbox.pop_front())
    node.model.add(flights_[node.inbox.front().second].job);
  node.stepping = !node.dead && node.model.has_work();
  if (node.stepping) schedule(now + node.model.begin_step(), Event::Kind::step_end, worker);
}

void Cluster::end_step(std::size_t worker, double now, Driver& driver) {
  const WorkerModel::StepResult& result = nodes_[worker].model.end_step();
  if (KvBatch* events = nodes_[worker].events.get(); events != nullptr && !events->events.empty())
    driver.publish(worker, std::exchange(*events, {}), now);
  for (const auto [request, cached_tokens] : result.first_tokens) {
    if (flights_[request].prefill_worker) {
      hand_over(request, cached_tokens, now, driver);
      continue;
    }
    samples_[request].first_token_s = now;
    if (!flights_[request].is_split) samples_[request].cached_tokens = cached_tokens;
    if (!is_foreign_[request]) driver.first_token(request, now);
  }
  for (const std::size_t request : result.finished) {
    if (samples_[request].worker != worker) continue;  // It was a prefill leg.
    samples_[request].served = true;
    flights_[request] = {};
    finish(request, now, driver);
    if (users_) turns_[request].request = {};
  }
  if (!result.first_tokens.empty() || !result.finished.empty()) driver.process_queue(now);
  begin_step(worker, now);
}

void Cluster::fail_worker(std::size_t worker, double now, Driver& driver) {
  nodes_[worker].dead = true;
  driver.worker_failed(worker);
  for (std::size_t request = 0; request < flights_.size(); ++request) {
    Flight& flight = flights_[request];
    if (!flight.open || flight.prefill_worker.value_or(*samples_[request].worker) != worker) continue;
    if (flight.prefill_worker) driver.prefilled(request, std::nullopt, now);
    flight.open = false;
    finish(request, now, driver);
  }
}

}  // namespace kvroute::bench
