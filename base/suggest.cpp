#include "base/suggest.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kLongestWord = 64;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  const std::string lowered = ascii_lower(word.substr(0, kLongestWord));
  const std::string* best = nullptr;
  std::size_t best_distance = std::max<std::size_t>(2, lowered.size() / 3) + 1;
  for (const std::string& candidate : known) {
    std::size_t distance = edit_distance(lowered, candidate);
    if (lowered.size() >= 3 && candidate.starts_with(lowered)) distance = std::min<std::size_t>(distance, 2);
    if (distance < best_distance && distance < candidate.size()) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best != nullptr ? "did you mean \"" + *best + "\"?" : "known: " + listed(known);
}

}  // namespace kvroute
