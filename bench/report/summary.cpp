#include "bench/report/summary.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvroute::bench {
namespace {

constexpr std::uint32_t kMinTokensForGoal = 20;

double percentile(const std::vector<double>& sorted, std::size_t per_mille) {
  return sorted[std::max<std::size_t>((sorted.size() * per_mille + 999) / 1000, 1) - 1];
}

Distribution distribution(std::vector<double>& values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  return {std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()),
          percentile(values, 500), percentile(values, 900), percentile(values, 990), values.back()};
}

}  // namespace

Summary average(std::span<const Summary> runs) {
  Summary mean = runs.front();
  const auto mean_of = [&](auto figure) {
    double sum = 0;
    for (const Summary& run : runs) sum += static_cast<double>(figure(run));
    return sum / static_cast<double>(runs.size());
  };
  for (const auto times : {&Summary::reply_ms, &Summary::ttft_ms, &Summary::tpot_ms}) {
    for (const auto figure : {&Distribution::mean, &Distribution::p50, &Distribution::p90, &Distribution::p99}) {
      mean.*times.*figure = mean_of([&](const Summary& run) { return run.*times.*figure; });
    }
    for (const Summary& run : runs) (mean.*times).max = std::max((mean.*times).max, (run.*times).max);
  }
  for (const auto figure :
       {&Summary::hit_rate, &Summary::imbalance, &Summary::decision_us, &Summary::turns_per_s, &Summary::good_per_s}) {
    if (mean.*figure) mean.*figure = mean_of([&](const Summary& run) { return (run.*figure).value_or(0); });
  }
  for (std::size_t i = 0; i < mean.ttft_curve_ms.size(); ++i)
    mean.ttft_curve_ms[i] = mean_of([&](const Summary& run) { return run.ttft_curve_ms[i]; });
  mean.goodput = mean_of([](const Summary& run) { return run.goodput; });
  mean.failed = std::lround(mean_of([](const Summary& run) { return run.failed; }));
  mean.waiting = std::lround(mean_of([](const Summary& run) { return run.waiting; }));
  mean.refused = std::lround(mean_of([](const Summary& run) { return run.refused; }));
  mean.reuses_denied = std::lround(mean_of([](const Summary& run) { return run.reuses_denied; }));
  for (Summary& tenant : mean.tenants) {
    std::vector<Summary> own;
    for (const Summary& run : runs)
      std::ranges::copy_if(run.tenants, std::back_inserter(own),
                           [&](const Summary& each) { return each.strategy == tenant.strategy; });
    tenant = average(own);
  }
  return mean;
}

namespace {

Summary summarize_all(std::string strategy, std::span<const Sample> samples, std::size_t workers, Goal goal,
                      const std::vector<double>& waits_ms = {}) {
  Summary summary{.strategy = std::move(strategy), .requests = samples.size(), .waiting = waits_ms.size()};
  std::vector<double> reply_ms = waits_ms, ttft_ms = waits_ms, tpot_ms;
  std::vector<double> computed(workers);
  double input = 0, cached = 0, decode_s = 0, decoded = 0, good = 0;
  bool cache_reported = false;
  for (const Sample& sample : samples) {
    if (!sample.served) {
      ++summary.failed;
      summary.refused += sample.refused ? 1 : 0;
      continue;
    }
    const double wait_s = sample.first_token_s - sample.arrival_s;
    const double stream_s = sample.finish_s - sample.first_token_s;
    const std::uint32_t later_tokens = std::max(sample.output_tokens, 1U) - 1;
    reply_ms.push_back(1000 * (wait_s + stream_s));
    ttft_ms.push_back(1000 * wait_s);
    if (later_tokens != 0) tpot_ms.push_back(1000 * stream_s / later_tokens);
    decode_s += stream_s;
    decoded += later_tokens;
    input += sample.input_tokens;
    cached += sample.cached_tokens.value_or(0);
    cache_reported = cache_reported || sample.cached_tokens;
    if (sample.worker) computed[*sample.worker] += sample.input_tokens - sample.cached_tokens.value_or(0);
    if (wait_s <= goal.ttft_s && stream_s <= goal.token_s * std::max(later_tokens, kMinTokensForGoal)) ++good;
  }
  summary.reply_ms = distribution(reply_ms);
  summary.ttft_ms = distribution(ttft_ms);
  summary.tpot_ms = distribution(tpot_ms);
  for (const std::size_t per_mille : kCurvePerMille)
    summary.ttft_curve_ms.push_back(ttft_ms.empty() ? 0 : percentile(ttft_ms, per_mille));
  if (decoded > 0) summary.tpot_ms.mean = 1000 * decode_s / decoded;
  if (cache_reported && input > 0) summary.hit_rate = cached / input;
  if (!samples.empty()) summary.goodput = good / static_cast<double>(samples.size());
  if (const double total = std::accumulate(computed.begin(), computed.end(), 0.0); total > 0) {
    summary.imbalance = std::ranges::max(computed) * static_cast<double>(workers) / total;
  }
  return summary;
}

}  // namespace

Summary summarize(std::string strategy, std::span<const Sample> samples, std::size_t workers, Goal goal) {
  return summarize_all(std::move(strategy), samples.subspan(samples.size() / 5), workers, goal);
}

Summary summarize_turns(std::string strategy, std::span<const Sample> samples, std::size_t workers, Goal goal,
                        double run_s) {
  std::vector<Sample> ended;
  std::ranges::copy_if(samples, std::back_inserter(ended),
                       [&](const Sample& each) { return each.finish_s > run_s / 4 && each.finish_s <= run_s; });
  std::vector<double> waits_ms;
  for (const Sample& each : samples) {
    if (each.arrival_s < run_s && each.first_token_s == 0 && each.finish_s == 0)
      waits_ms.push_back(1000 * (run_s - each.arrival_s));
  }
  Summary summary = summarize_all(std::move(strategy), ended, workers, goal, waits_ms);
  summary.turns_per_s = static_cast<double>(summary.requests - summary.failed) / (0.75 * run_s);
  summary.good_per_s = summary.goodput * static_cast<double>(summary.requests) / (0.75 * run_s);
  for (const Sample& sample : samples) summary.tries_refused += sample.tries_refused;
  return summary;
}

}  // namespace kvroute::bench
