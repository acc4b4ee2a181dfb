#include "bench/report/verdict.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/text.hpp"

namespace kvroute::bench {
namespace {

constexpr double kClearWin = 1.01;

std::string headline(const Summary& result) {
  if (!result.served_any()) return "no request served";
  std::string text = result.turns_per_s ? fmt::format("{:.2f} turns a second", *result.turns_per_s)
                                        : fmt::format("a mean reply of {} (first token {})",
                                                      duration_words(result.reply_ms.mean / 1000),
                                                      duration_words(result.ttft_ms.mean / 1000));
  if (result.failed != 0)
    text += fmt::format(" and {:.3g}% of its requests refused or failed", 100 * result.failed_share());
  return text;
}

// Of the second against the first, for a few tenants.
std::string change_by_tenant(const Summary& first, const Summary& second) {
  std::vector<std::string> changes;
  for (const Summary& before : first.tenants) {
    const auto after = std::ranges::find(second.tenants, before.strategy, &Summary::strategy);
    if (after == second.tenants.end() || !before.served_any() || !after->served_any()) continue;
    changes.push_back(fmt::format("from {} to {} for {}", duration_words(before.reply_ms.mean / 1000),
                                  duration_words(after->reply_ms.mean / 1000),
                                  before.strategy.empty() ? "anonymous requests" : printable(before.strategy)));
  }
  if (changes.size() < 2) return "";
  return fmt::format("With {} in place of {}, the mean reply goes {}. Over all tenants, ", printable(second.strategy),
                     printable(first.strategy), listed(changes, 4));
}

std::string overall(const Comparison& comparison) {
  const std::vector<Ranked> order = ranked(comparison);
  const Summary& best = *order.front().result;
  if (order.size() == 1) return fmt::format("{} has {}.", printable(best.strategy), headline(best));
  const Summary& next = *order[1].result;
  const double ratio = order[1].cost_s / order[0].cost_s;
  if (!(ratio >= kClearWin))
    return fmt::format("{} and {} are level, with {}.", printable(best.strategy), printable(next.strategy),
                       headline(best));
  return fmt::format(
      "{} wins, with {}. Next is {}, with {}{}.", printable(best.strategy), headline(best), printable(next.strategy),
      headline(next),
      std::isfinite(ratio)
          ? fmt::format(", which is {:.2f} times as slow{}", ratio,
                        best.failed + next.failed != 0 && !best.turns_per_s ? " once failures count" : "")
          : "");
}

}  // namespace

std::vector<Ranked> ranked(const Comparison& comparison) {
  double longest_s = 60;
  for (const Summary& each : comparison.results) longest_s = std::max(longest_s, each.reply_ms.max / 1000);
  std::vector<Ranked> order;
  for (const Summary& each : comparison.results) {
    const double cost_s =
        each.turns_per_s ? 1 / *each.turns_per_s : std::lerp(each.reply_ms.mean / 1000, longest_s, each.failed_share());
    order.push_back({&each, each.served_any() ? cost_s : HUGE_VAL});
  }
  std::stable_sort(order.begin(), order.end(), [](const Ranked& a, const Ranked& b) { return a.cost_s < b.cost_s; });
  return order;
}

std::string verdict_of(const Comparison& comparison) {
  if (!comparison.answer.empty()) return comparison.answer;
  const std::vector<Summary>& results = comparison.results;
  return (results.size() == 2 ? change_by_tenant(results[0], results[1]) : "") + overall(comparison);
}

std::string headline_of(const Report& report) {
  if (!report.choice.empty()) return report.choice;
  const std::size_t settings = report.comparisons.size();
  if (settings == 1) return verdict_of(report.comparisons.front());
  if (const std::vector<Summary>& results = report.comparisons.front().results; results.size() == 1)
    return fmt::format("{} was run in {} settings.", printable(results.front().strategy), settings);
  std::map<std::string, std::size_t> wins;
  std::size_t level = 0;
  for (const Comparison& comparison : report.comparisons) {
    const std::vector<Ranked> order = ranked(comparison);
    ++(order[1].cost_s / order[0].cost_s >= kClearWin ? wins[order[0].result->strategy] : level);
  }
  std::multimap<std::size_t, std::string, std::greater<>> by_wins;
  for (const auto& [strategy, count] : wins) by_wins.emplace(count, strategy);
  std::vector<std::string> parts;
  parts.reserve(by_wins.size() + 1);
  for (const auto& [count, strategy] : by_wins) parts.push_back(fmt::format("{} wins {}", printable(strategy), count));
  if (level != 0) parts.push_back(fmt::format("the best two are level in {}", level));
  return fmt::format("Of {} settings, {}.", settings, listed(parts));
}

std::set<std::string> notes_of(const Report& report) {
  std::set<std::string> notes;
  for (const Comparison& comparison : report.comparisons) {
    for (const Summary& result : comparison.results) notes.insert(result.notes.begin(), result.notes.end());
  }
  return notes;
}

}  // namespace kvroute::bench
