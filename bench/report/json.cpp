#include <nlohmann/json.hpp>

#include "bench/report/verdict.hpp"

namespace kvroute::bench {
namespace {

Json describe(const Distribution& times) {
  return {{"mean", times.mean}, {"p50", times.p50}, {"p90", times.p90}, {"p99", times.p99}, {"max", times.max}};
}

Json describe(const Summary& summary, bool with_timing) {
  Json out = {{"strategy", summary.strategy},
              {"hit_rate", or_null(summary.hit_rate)},
              {"goodput", summary.goodput},
              {"reply_ms", describe(summary.reply_ms)},
              {"ttft_ms", describe(summary.ttft_ms)},
              {"tpot_ms", describe(summary.tpot_ms)},
              {"imbalance", or_null(summary.imbalance)},
              {"requests", summary.requests},
              {"failed", summary.failed},
              {"refused", summary.refused},
              {"reuses_denied", summary.reuses_denied},
              {"strategy_faults", summary.strategy_faults}};
  if (!summary.served_any()) out["reply_ms"] = out["ttft_ms"] = out["tpot_ms"] = nullptr;
  if (summary.turns_per_s) {
    out.update({{"turns_per_s", *summary.turns_per_s},
                {"good_per_s", or_null(summary.good_per_s)},
                {"waiting", summary.waiting},
                {"tries_refused", summary.tries_refused}});
  }
  if (summary.capacity) out["capacity"] = *summary.capacity;
  if (summary.capacity_is_floor) out["capacity_is_floor"] = true;
  if (with_timing && summary.decision_us) out["decision_us"] = *summary.decision_us;
  for (const Summary& tenant : summary.tenants) {
    Json& figures = out["tenants"][tenant.strategy] = describe(tenant, false);
    figures.erase("strategy");
  }
  return out;
}

Json describe(const Comparison& comparison, bool with_timing) {
  Json out = {{"setting", parse_json(comparison.setting_json)}, {"bounds", Json::object()}, {"results", Json::array()}};
  for (const Summary& bound : comparison.bounds) out["bounds"][bound.strategy] = describe(bound, with_timing);
  for (const Summary& result : comparison.results) out["results"].push_back(describe(result, with_timing));
  return out;
}

}  // namespace

std::string report_json(const Report& report, bool with_timing) {
  Json out = describe(report.comparisons.front(), with_timing);
  out["verdict"] = report.choice.empty() ? verdict_of(report.comparisons.front()) : report.choice;
  out["notes"] = notes_of(report);
  if (!report.answer_json.empty()) out = merged(parse_json(report.answer_json), out);
  if (report.comparisons.size() > 1) {
    for (const Comparison& comparison : report.comparisons) out["sweep"].push_back(describe(comparison, with_timing));
  }
  return to_pretty_text(out) + "\n";
}

}  // namespace kvroute::bench
