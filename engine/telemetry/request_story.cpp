#include "engine/telemetry/request_story.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/text.hpp"

namespace kvroute {
namespace {

// Each reason has the seconds that it accounts for.
class Reasons {
 public:
  void add(double seconds, std::string sentence) { all_.emplace_back(seconds, std::move(sentence)); }
  // The sentence is `before`, the time and `after`.
  void add_time(Duration took, std::string_view before, std::string_view after) {
    add(to_seconds(took), fmt::format("{} {} {}.", before, duration_words(to_seconds(took)), after));
  }

  std::vector<std::string> largest(double total_s) {
    std::ranges::stable_sort(all_, std::greater(), &std::pair<double, std::string>::first);
    std::vector<std::string> kept;
    for (auto& [seconds, sentence] : all_) {
      if (seconds >= 0.1 * total_s || kept.empty()) kept.push_back(std::move(sentence));
    }
    return kept;
  }

 private:
  std::vector<std::pair<double, std::string>> all_;
};

void explain_ending(const RequestSummary& request, Reasons& reasons) {
  const auto say = [&](std::string sentence) { reasons.add(HUGE_VAL, std::move(sentence)); };
  if (request.fate == Fate::cancelled) {
    say(fmt::format("The client hung up after {}.", duration_words(to_seconds(request.total))));
  } else if (request.fate == Fate::cut) {
    say("The reply broke off after it had begun.");
  } else if (request.fate != Fate::ok) {
    say(request.error.empty() ? fmt::format("The worker answered {}.", request.status)
                              : fmt::format("It ended with {} and the code {}.", request.status, request.error));
  }
  if (request.spent_limit) say(fmt::format("Its tenant had used up its {}.", Tally::kNames.at(*request.spent_limit)));
  if (!request.refusing_stage.empty()) say(fmt::format("The stage {} allowed it no worker.", request.refusing_stage));
  if (!request.attempts.empty() && !request.attempts.back().skipped_stages.empty())
    say(fmt::format("It was placed without {}, since that stage was faulty.",
                    listed(request.attempts.back().skipped_stages)));
  for (const AttemptSummary& each : request.attempts) {
    if (&each == &request.attempts.back() && (each.outcome == Outcome::ok || each.outcome == Outcome::cancelled)) break;
    say(fmt::format("Attempt {} failed on worker {} after {}{}.", each.number, each.worker->id,
                    duration_words(to_seconds(each.ended - each.began)),
                    each.error.empty() ? "" : fmt::format(" ({})", each.error)));
  }
}

std::string prefill_words(const RequestSummary& request, const AttemptSummary& attempt) {
  const std::uint64_t tokens = request.used.prompt_tokens;
  std::string words = fmt::format(
      "{} of its {} prompt tokens were {}, which should take {}.", tokens - request.hit_tokens(), tokens,
      request.are_hits_reported ? "not cached" : "predicted not to be cached", duration_words(attempt.prefill_s));
  if (10 * request.recomputed_tokens() > tokens) {
    words += fmt::format(" An earlier request had {} of them, so they have been evicted or are on another worker.",
                         request.recomputed_tokens());
  }
  if (!attempt.denial.empty()) words += fmt::format(" The gate denied KV {}.", attempt.denial);
  return words;
}

// The router sees only the worker's time as a whole, so its parts are predictions.
void explain_worker(const RequestSummary& request, const AttemptSummary& attempt, double took_s, Reasons& reasons) {
  const std::string& worker = attempt.worker->id;
  const bool has_prefilled = attempt.kind != LegKind::decode && attempt.kv_load == Duration();
  const double backlog_s = std::min(attempt.candidates.empty() ? 0 : attempt.candidates.front().backlog_s, took_s);
  const double prefill_s = has_prefilled ? std::min(attempt.prefill_s, took_s - backlog_s) : 0;
  const double rest_s = took_s - backlog_s - prefill_s;
  reasons.add(backlog_s, fmt::format("Worker {} was predicted to have {} of other prompts ahead of it.", worker,
                                     duration_words(backlog_s)));
  reasons.add(prefill_s, prefill_words(request, attempt));
  if (!attempt.first_token)
    return reasons.add(rest_s, fmt::format("Worker {} gave no answer in {}.", worker, duration_words(took_s)));
  if (!request.is_streamed) {
    return reasons.add(rest_s, fmt::format("Worker {} took {} for the whole reply of {} tokens.", worker,
                                           duration_words(took_s), request.used.completion_tokens));
  }
  reasons.add(rest_s, fmt::format("Worker {} gave its first token after {}, where {} was predicted.", worker,
                                  duration_words(took_s), duration_words(backlog_s + attempt.prefill_s)));
}

void explain_attempt(const RequestSummary& request, const AttemptSummary& attempt, const Phases& phases,
                     Reasons& reasons) {
  reasons.add_time(phases[Phase::knowledge], "It spent", "fetching its knowledge from the KDN " + attempt.kdn);
  reasons.add_time(
      phases[Phase::kv_load], "It spent",
      attempt.source.empty() ? "loading KV from the KDN " + attempt.kdn : "loading KV from worker " + attempt.source);
  reasons.add(to_seconds(phases[Phase::prefill_leg]),
              fmt::format("Worker {} took {} to prefill it. {}", attempt.source,
                          duration_words(to_seconds(phases[Phase::prefill_leg])), prefill_words(request, attempt)));
  if (attempt.outcome == Outcome::ok || attempt.outcome == Outcome::cancelled || attempt.first_token)
    explain_worker(request, attempt, to_seconds(phases[Phase::worker]), reasons);
  reasons.add_time(phases[Phase::stall], "The stream stalled for", "after its first token");
  reasons.add_time(phases[Phase::reply], "It took",
                   request.is_streamed
                       ? fmt::format("to write and send the {} tokens of its reply", request.used.completion_tokens)
                       : "to send the reply");
}

std::string contrast(const Candidate& chosen, const Candidate& next) {
  return fmt::format(
      "By the router's predictions, it had {} of the prompt's tokens cached and {} requests in flight, where {} had {} "
      "and {}.",
      chosen.cached_tokens, chosen.inflight, next.worker->id, next.cached_tokens, next.inflight);
}

}  // namespace

std::vector<std::string> reasons_of(const RequestSummary& request) {
  Reasons reasons;
  explain_ending(request, reasons);
  const Phases phases = phases_of(request);
  reasons.add_time(phases[Phase::parse], "It spent", "to be parsed");
  reasons.add_time(phases[Phase::enrich], "It spent", "to find its knowledge");
  for (std::size_t i = 0; i < kAwaitedThings.size(); ++i)
    reasons.add_time(request.waits.all.at(i), "It spent",
                     fmt::format("in the router's queue, waiting for {}", kAwaitedThings.at(i)));
  if (const AttemptSummary* attempt = request.answering_attempt()) explain_attempt(request, *attempt, phases, reasons);
  return reasons.largest(std::max(to_seconds(request.total), 1e-6));
}

std::string placement_of(const RequestSummary& request) {
  if (request.attempts.empty()) return "";
  const AttemptSummary& last = request.attempts.back();
  const std::string& worker = last.worker->id;
  const std::vector<Candidate>& candidates = last.candidates;
  if (candidates.size() == 1)
    return fmt::format("Worker {} was the only one that could take it{}.", worker,
                       last.number > 1 ? " and had not been tried" : "");
  if (!last.chooser)
    return fmt::format(
        "The strategy was faulty, so the router chose worker {} for having the fewest requests in flight.", worker);
  const bool has_won = last.has_strategys_scores && !candidates.empty() && candidates[0].score <= candidates[1].score;
  const std::string rule = last.chooser->rule.empty() ? "" : fmt::format(" (\"{}\")", last.chooser->rule);
  if (!has_won)
    return fmt::format("The strategy {} chose worker {} by its own rule{}, and not by a lowest score.",
                       last.chooser->name, worker, rule);
  if (candidates[0].score == candidates[1].score)
    return fmt::format("The strategy {} chose worker {} from several that had the same, lowest score.",
                       last.chooser->name, worker);
  return fmt::format("The strategy {} chose worker {} for its lowest score, {:.3g} against {:.3g}. {}",
                     last.chooser->name, worker, candidates[0].score, candidates[1].score,
                     contrast(candidates[0], candidates[1]));
}

}  // namespace kvroute
