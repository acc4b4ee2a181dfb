// The names by which clients ask for models, and the workers' models that they stand for.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace kvroute {

// A pattern's `*` stands for any text, and all else for itself.
bool matches_glob(std::string_view pattern, std::string_view text);
inline bool is_glob(std::string_view pattern) { return pattern.find('*') != std::string_view::npos; }

struct ModelRule {
  struct Side {
    std::string model;
    double weight = 1;
    bool operator==(const Side&) const = default;
  };
  std::vector<Side> split;  // Empty for the name itself, which with a glob is whatever has matched.
  std::vector<std::string> fallback;
  Duration wait{};               // For a worker, when none of these models has one.
  std::uint32_t max_tokens = 0;  // A larger limit of the reply is lowered to it; 0 for none.

  bool operator==(const ModelRule&) const = default;
  // The model to hash a prompt for at first. Which side of a split a conversation is on is known only after that.
  std::string_view first_reading(std::string_view name) const { return split.size() == 1 ? split.front().model : name; }
  // The models to try in turn: the side that this conversation is on, and then the fallbacks. A change of the weights
  // moves no more conversations than it must.
  std::vector<std::string> order(std::string_view name, std::uint64_t conversation) const;
};

class ModelNames {
 public:
  using Rules = std::map<std::string, ModelRule, std::less<>>;
  static constexpr std::size_t kMaxModels = 64;  // That one name stands for.

  ModelNames() = default;
  // A rule may use the names of other rules. Throws InputError if one then stands for too many models.
  explicit ModelNames(const Rules& stated);

  // The rule of this name, or else of the longest glob that matches. Null if there is none.
  const ModelRule* find(std::string_view name) const;
  // They name only the workers' models.
  const Rules& rules() const { return rules_; }

 private:
  Rules rules_;
  std::vector<std::string> globs_;  // The longest first.
};

}  // namespace kvroute
