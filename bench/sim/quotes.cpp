#include "bench/sim/quotes.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute::bench {
namespace {

std::string range_words(const WorkerRange& range) {
  if (!range.most) return fmt::format("{} at best, and at worst no fleet will do", range.least.value_or(0));
  return range.least == range.most ? std::to_string(*range.most)
                                   : fmt::format("{} to {}", range.least.value_or(0), *range.most);
}

WorkerRange whole_range(const Sized& sized) {
  const WorkerRange &a = sized.over_seeds, &b = sized.over_error;
  return {std::min(a.least, b.least), a.most && b.most ? std::max(a.most, b.most) : std::nullopt};
}

std::optional<double> price_of(const Quote& quote, std::optional<std::size_t> workers) {
  if (!quote.gpu_price || !workers) return std::nullopt;
  return *quote.gpu_price * quote.hardware.gpus * static_cast<double>(*workers);
}

std::string why_no_fleet(const Sized& sized, std::size_t max_workers) {
  const std::vector<Summary>& rows = sized.comparison.results;
  const auto largest = std::ranges::find(rows, Roles{sized.largest_tried}.name(), &Summary::strategy);
  std::vector<std::string> missed;
  bool is_improving = largest == rows.begin();
  for (const Objective& goal : sized.comparison.goals) {
    if (goal.strain(*largest) <= 1) continue;
    missed.push_back(fmt::format("{} is {}", goal.figure_name(), goal.words(goal.value(*largest))));
    is_improving = is_improving || goal.strain(*largest) < 0.99 * goal.strain(*std::prev(largest));
  }
  if (largest->failed != 0)
    return fmt::format("On the largest, {} of {} requests fail.", largest->failed, largest->requests);
  return fmt::format("On the largest, {}. {}", listed(missed),
                     is_improving && sized.largest_tried == max_workers
                         ? "More workers may help, so raise --max-workers."
                         : "More workers no longer help: a worker takes that long with little else to do, so choose a "
                           "quicker profile or a looser goal.");
}

std::string split_words(const Sized& sized) {
  if (!sized.split) return "";
  const std::string best =
      fmt::format(" Over links of {:g} GB/s, the best split is {}", sized.link_gb_per_s, sized.split->name());
  if (!sized.does_split_meet_goals) return best + ", which misses a goal, so do not split.";
  if (sized.split->workers == sized.workers) return best + ", which saves no worker.";
  return fmt::format("{}, which needs only {}.", best, sized.split->workers);
}

// The first sentence is the answer, and the others say how sure it is.
std::pair<std::string, std::string> answer_words(const Quote& quote, std::size_t max_workers) {
  const Sized& sized = quote.sized;
  std::vector<std::string> goals(sized.comparison.goals.size());
  std::ranges::transform(sized.comparison.goals, goals.begin(), &Objective::text);
  if (!sized.workers) {
    return {fmt::format("No fleet of up to {} meets {}.", Roles{sized.largest_tried}.name(), listed(goals)),
            why_no_fleet(sized, max_workers)};
  }
  std::string answer = fmt::format("You need {} to meet {}.", Roles{*sized.workers}.name(), listed(goals));
  if (quote.hardware.gpus > 1) answer += fmt::format(" That is {} GPUs.", *sized.workers * quote.hardware.gpus);
  if (const std::optional<double> price = price_of(quote, sized.workers))
    answer += fmt::format(" They cost {:.2f} an hour.", *price);
  if (!sized.holds_every_request()) {
    answer +=
        fmt::format(" But a worker's cache holds {} tokens, so an engine would refuse the longest request, of {}.",
                    sized.cache_tokens, sized.longest_request);
  }
  constexpr std::array kDoubts = {
      "The answer has settled.",
      "The answer is enough, but the runs are too close to a goal to tell whether a little less would do.",
      "The answer has not settled, so plan for a little more, or give more --repeats."};
  return {answer,
          fmt::format("Single runs need {}. If the profile's costs are off by {:.0f}% either way, you need {}. {}{}",
                      range_words(sized.over_seeds), 100 * quote.hardware.error, range_words(sized.over_error),
                      kDoubts.at(static_cast<std::size_t>(sized.doubt)), split_words(sized))};
}

Json json_of(const Quote& quote) {
  const Sized& sized = quote.sized;
  const auto ends = [&](const WorkerRange& range) {
    return sized.workers ? Json::array({or_null(range.least), or_null(range.most)}) : Json();
  };
  Json json = {{"profile", quote.profile},
               {"workers", or_null(sized.workers)},
               {"gpus", sized.workers ? Json(*sized.workers * quote.hardware.gpus) : Json()},
               {"price_per_hour", or_null(price_of(quote, sized.workers))},
               {"settled", sized.workers && sized.doubt == Sized::Doubt::none},
               {"holds_every_request", sized.holds_every_request()},
               {"range", ends(whole_range(sized))},
               {"range_over_seeds", ends(sized.over_seeds)},
               {"range_over_profile_error", ends(sized.over_error)},
               {"split", nullptr}};
  if (!sized.split) return json;
  json["split"] = {{"prefill_workers", sized.split->prefill},
                   {"decode_workers", sized.split->workers - sized.split->prefill},
                   {"link_gb_per_s", sized.link_gb_per_s},
                   {"meets_goal", sized.does_split_meet_goals}};
  return json;
}

std::vector<std::string> cells_of(const Quote& quote) {
  const Sized& sized = quote.sized;
  if (!quote.is_usable())
    return {printable(quote.profile), sized.workers ? "cache too small" : "no fleet", "-", "-", "-", "-"};
  const WorkerRange range = whole_range(sized);
  const auto price = [&](std::optional<std::size_t> workers) {
    const std::optional<double> sum = price_of(quote, workers);
    return sum ? fmt::format("{:.2f}", *sum) : "-";
  };
  return {printable(quote.profile),
          std::to_string(sized.workers.value_or(0)),
          range.most ? range_words(range) : fmt::format("from {}", range.least.value_or(0)),
          std::to_string(sized.workers.value_or(0) * quote.hardware.gpus),
          price(sized.workers),
          !quote.gpu_price
              ? "-"
              : (range.most ? price(range.least) + " to " + price(range.most) : "from " + price(range.least))};
}

std::string choice_words(const std::vector<Quote>& quotes) {
  const Quote &best = quotes[0], &next = quotes[1];
  if (!best.is_usable()) return "No fleet of any of these profiles holds every request and meets the goals.";
  const std::string fleet =
      fmt::format("{} of {}", Roles{best.sized.workers.value_or(0)}.name(), printable(best.profile));
  if (!next.is_usable()) return fmt::format("You need {}, and no other profile will do.", fleet);
  if (!best.gpu_price)
    return fmt::format("You need {}, or one of the other fleets below. Give --price to find the cheapest.", fleet);
  const bool is_clear =
      price_of(best, whole_range(best.sized).most).value_or(HUGE_VAL) < price_of(next, whole_range(next.sized).least);
  return fmt::format("The cheapest fleet is {}, at {:.2f} an hour. Next is {}, at {:.2f}{}.", fleet,
                     price_of(best, best.sized.workers).value_or(0), printable(next.profile),
                     price_of(next, next.sized.workers).value_or(0), is_clear ? "" : ", and their ranges overlap");
}

}  // namespace

Report report_of(std::vector<Quote> quotes, std::size_t max_workers) {
  std::stable_sort(quotes.begin(), quotes.end(), [](const Quote& a, const Quote& b) {
    const auto rank = [](const Quote& each) {
      return std::pair(!each.is_usable(),
                       price_of(each, each.sized.workers).value_or(each.sized.workers ? 0 : HUGE_VAL));
    };
    return rank(a) < rank(b);
  });
  Report report;
  Json json = json_of(quotes.front());
  if (quotes.size() > 1) report.offers = {{"profile", "workers", "range", "GPUs", "price an hour", "its range"}};
  for (const Quote& quote : quotes) {
    Comparison& shown = report.comparisons.emplace_back(quote.sized.comparison);
    std::tie(shown.answer, shown.certainty) = answer_words(quote, max_workers);
    json["profiles"].push_back(json_of(quote));
    if (quotes.size() == 1) continue;
    shown.answer = fmt::format("{}: {}", printable(quote.profile), shown.answer);
    report.offers.push_back(cells_of(quote));
  }
  if (quotes.size() > 1) report.choice = choice_words(quotes);
  report.answer_json = to_text(json);
  return report;
}

}  // namespace kvroute::bench
