#pragma once

#include <cstdint>

#include "engine/engines/prometheus.hpp"

namespace kvroute {

// One engine's metrics, by their names behind its prefix: those of one data-parallel rank, or over all.
class MetricsPage {
 public:
  MetricsPage(std::string_view text, std::string_view prefix, std::optional<std::uint32_t> rank)
      : text_(text), prefix_(prefix), rank_(rank) {}

  // With a rank, samples that name none are left out too: they are of the whole server.
  std::vector<MetricSample> samples(std::string_view name) const;
  std::vector<MetricSample> samples_of_all_ranks(std::string_view name) const;
  // Over the whole server. Nothing if it has no such series.
  std::optional<double> total(std::string_view name) const;

  // Data-parallel ranks add up. The other processes of one rank repeat its figure.
  struct Sum {
    double value = 0;
    std::size_t ranks = 0;

    double mean() const { return ranks == 0 ? 0 : value / static_cast<double>(ranks); }
  };
  // Of the values, or else of the numbers in this label.
  static Sum sum(const std::vector<MetricSample>& samples, std::string_view label = {});
  Sum sum(std::string_view name, std::string_view label = {}) const { return sum(samples(name), label); }

  // Whether some name that it was asked for is there.
  bool has_shown_any() const { return has_shown_any_; }

 private:
  std::string_view text_, prefix_;
  std::optional<std::uint32_t> rank_;
  mutable bool has_shown_any_ = false;
};

// These keep what an engine says within bounds.
std::uint32_t as_count(double number);
std::uint64_t as_tokens(double number);

}  // namespace kvroute
