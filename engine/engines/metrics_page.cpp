#include "engine/engines/metrics_page.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"

namespace kvroute {
namespace {

std::string rank_of(const MetricSample& sample) {
  return sample.label("dp_rank").value_or(sample.label("engine").value_or(""));
}

}  // namespace

std::vector<MetricSample> MetricsPage::samples_of_all_ranks(std::string_view name) const {
  return find_samples(text_, std::string(prefix_).append(name));
}

std::vector<MetricSample> MetricsPage::samples(std::string_view name) const {
  std::vector<MetricSample> samples = samples_of_all_ranks(name);
  std::erase_if(samples, [this](const MetricSample& each) { return rank_ && rank_of(each) != std::to_string(*rank_); });
  has_shown_any_ = has_shown_any_ || !samples.empty();
  return samples;
}

std::optional<double> MetricsPage::total(std::string_view name) const {
  std::optional<double> total;
  for (const MetricSample& sample : samples_of_all_ranks(name)) total = total.value_or(0) + sample.value;
  return total;
}

MetricsPage::Sum MetricsPage::sum(const std::vector<MetricSample>& samples, std::string_view label) {
  std::map<std::string, double> ranks;
  for (const MetricSample& sample : samples) {
    double& value = ranks[rank_of(sample)];
    value = std::max(value, label.empty() ? sample.value : parse_number(sample.label(label).value_or("")).value_or(0));
  }
  Sum sum{.ranks = ranks.size()};
  for (const auto& [rank, value] : ranks) sum.value += value;
  return sum;
}

std::uint32_t as_count(double number) { return number > 0 ? static_cast<std::uint32_t>(std::min(number, 1e6)) : 0; }
std::uint64_t as_tokens(double number) { return number > 0 ? static_cast<std::uint64_t>(std::min(number, 1e9)) : 0; }

}  // namespace kvroute
