#include "engine/tenancy/model_names.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.hpp"
#include "base/rendezvous.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

// Turns the names in one rule into the workers' models.
class Expansion {
 public:
  Expansion(const ModelNames::Rules& stated, const std::string& name) : stated_(stated), name_(name) {}

  ModelRule run() {
    ModelRule rule;
    expand(name_, 1, rule.split);
    if (stated_.at(name_).split.empty()) rule.split.clear();
    // A fallback's own fallbacks are not followed, so two models may stand in for each other.
    for (const ModelRule* passed : std::vector(passed_)) {
      rule.wait = std::max(rule.wait, passed->wait);
      if (rule.max_tokens == 0 || (passed->max_tokens != 0 && passed->max_tokens < rule.max_tokens))
        rule.max_tokens = passed->max_tokens;
      for (const std::string& other : passed->fallback) {
        std::vector<ModelRule::Side> sides;
        path_ = {name_};
        expand(other, 1, sides);
        for (ModelRule::Side& side : sides) {
          if (side.weight > 0) rule.fallback.push_back(std::move(side.model));
        }
      }
    }
    return rule;
  }

 private:
  // Inside its own rule, a name is the workers' model.
  void expand(const std::string& name, double weight, std::vector<ModelRule::Side>& sides) {
    if (++steps_ > 2 * ModelNames::kMaxModels + 1) {
      throw InputError(
          fmt::format("\"{}\" stands for more than the limit of {} models", printable(name_), ModelNames::kMaxModels));
    }
    const auto found = std::ranges::count(path_, name) == 0 ? stated_.find(name) : stated_.end();
    if (found != stated_.end() && weight > 0) passed_.push_back(&found->second);
    if (found == stated_.end() || found->second.split.empty()) {
      const auto same = std::ranges::find(sides, name, &ModelRule::Side::model);
      (same != sides.end() ? *same : sides.emplace_back(ModelRule::Side{name, 0})).weight += weight;
      return;
    }
    double total = 0;
    for (const ModelRule::Side& side : found->second.split) total += side.weight;
    path_.push_back(name);
    for (const ModelRule::Side& side : found->second.split) expand(side.model, weight * side.weight / total, sides);
    path_.pop_back();
  }

  const ModelNames::Rules& stated_;
  const std::string& name_;
  std::vector<std::string> path_;
  std::vector<const ModelRule*> passed_;
  std::size_t steps_ = 0;
};

}  // namespace

bool matches_glob(std::string_view pattern, std::string_view text) {
  const std::size_t first = pattern.find('*'), last = pattern.rfind('*');
  if (first == std::string_view::npos) return pattern == text;
  const std::string_view start = pattern.substr(0, first), end = pattern.substr(last + 1);
  if (text.size() < start.size() + end.size() || !text.starts_with(start) || !text.ends_with(end)) return false;
  text = text.substr(first, text.size() - start.size() - end.size());
  for (std::size_t star = first; star != last; star = pattern.find('*', star + 1)) {
    const std::string_view piece = pattern.substr(star + 1, pattern.find('*', star + 1) - star - 1);
    const std::size_t found = text.find(piece);
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + piece.size());
  }
  return true;
}

std::vector<std::string> ModelRule::order(std::string_view name, std::uint64_t conversation) const {
  double best = -1;
  for (const Side& side : split) {
    const double score = rendezvous_score(side.model, side.weight, conversation);
    if (score <= best) continue;
    best = score;
    name = side.model;
  }
  std::vector<std::string> models{std::string(name)};
  for (const std::string& model : fallback) {
    if (std::ranges::count(models, model) == 0) models.push_back(model);
  }
  return models;
}

ModelNames::ModelNames(const Rules& stated) {
  for (const auto& [name, rule] : stated) {
    rules_[name] = Expansion(stated, name).run();
    if (is_glob(name)) globs_.push_back(name);
  }
  std::ranges::stable_sort(globs_, std::greater(), &std::string::size);
}

const ModelRule* ModelNames::find(std::string_view name) const {
  if (const auto exact = rules_.find(name); exact != rules_.end()) return &exact->second;
  const auto glob = std::ranges::find_if(globs_, [name](const std::string& each) { return matches_glob(each, name); });
  return glob == globs_.end() ? nullptr : &rules_.at(*glob);
}

}  // namespace kvroute
