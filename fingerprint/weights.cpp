#include "fingerprint/weights.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

namespace kvroute {
namespace {

using Answer = WeightsSignature::Answer;

constexpr int kSignatureVersion = 1;
constexpr std::size_t kMostTokens = 32, kLongestToken = 256;
constexpr double kLeastLogprob = -30, kLargestLogit = 1e4;
// The likeliest of even a million tokens has more than this.
constexpr double kLeastTopLogprob = -15;
constexpr double kLeastTolerance = 0.045, kMostTolerance = 0.3, kToleranceForEachStep = 0.7;
constexpr double kLeastChange = 0.005;

const Json& first_of(const Json& list) { return list.is_array() && !list.empty() ? list.front() : member(list, ""); }

// Pieces of characters may all be printed alike, and then the likeliest stands for them.
void add_token(Answer& answer, const std::string& token, const Json& logprob) {
  if (!logprob.is_number() || !(logprob.get<double>() <= kLargestLogit) || answer.logprobs.size() == kMostTokens)
    return;
  double& kept = answer.logprobs.try_emplace(token.substr(0, kLongestToken), -kLargestLogit).first->second;
  kept = std::max(kept, logprob.get<double>());
}

void add_tokens(Answer& answer, const Json& logprobs) {
  if (!logprobs.is_object()) return;
  for (const auto& [token, logprob] : logprobs.items()) add_token(answer, token, logprob);
}

std::uint32_t prompt_tokens_in(const Json& object) {
  const Json& count = member(object, "prompt_tokens");
  return count.is_number_integer() && count > 0 && count < INT32_MAX ? count.get<std::uint32_t>() : 0;
}

// The most that a token can have which the answer does not list.
double ceiling_of(const Answer& answer) {
  double least = 0, unlisted = 1;
  for (const auto& [token, logprob] : answer.logprobs) {
    least = std::min(least, logprob);
    unlisted -= std::exp(logprob);
  }
  return std::min(least, std::log(std::max(unlisted, 0.01)));
}

double top_of(const Answer& answer) { return std::ranges::max(std::views::values(answer.logprobs)); }

bool has_raw_logits(const Answer& answer) { return top_of(answer) > 1e-3 || top_of(answer) < kLeastTopLogprob; }

// Logits tell only how the listed tokens share their probability.
Answer as_logprobs(Answer answer, bool is_among_listed) {
  const double top = top_of(answer);
  double sum = 0;
  for (const auto& [token, value] : answer.logprobs) sum += std::exp(value - top);
  const double offset = is_among_listed ? top + std::log(sum) : 0;
  for (auto& [token, value] : answer.logprobs) value = std::max(value - offset, kLeastLogprob);
  return answer;
}

// Rounded logits differ by whole multiples of a power of two, and so do the log-probabilities made of them. In
// bfloat16, that step is what two kernels disagree by. It is 0 where the answers are too few or too alike to show it.
double rounding_step(const WeightsSignature& signature) {
  constexpr std::size_t kFewestTokens = 4;
  double sum = 0;
  std::set<std::vector<double>> patterns;
  for (const Answer& answer : signature.answers) {
    const double top = top_of(answer);
    std::vector<double> gaps;
    gaps.reserve(answer.logprobs.size());
    for (const auto& [token, value] : answer.logprobs) gaps.push_back(std::round(1024 * (top - value)) / 1024);
    std::ranges::sort(gaps);
    double step = gaps.size() >= kFewestTokens && gaps.back() != 0 ? 1 : 0;
    while (std::ranges::any_of(gaps, [step](double gap) { return step != 0 && std::fmod(gap, step) != 0; })) step /= 2;
    sum += step;
    patterns.insert(std::move(gaps));
  }
  return 2 * patterns.size() > signature.answers.size() ? sum / static_cast<double>(signature.answers.size()) : 0;
}

double distance_of_logprobs(const Answer& a, const Answer& b) {
  double sum = 0, weights = 0;
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const double ceiling = ceiling_of(*other);
    for (const auto& [token, logprob] : one->logprobs) {
      const auto same = other->logprobs.find(token);
      const double theirs = same != other->logprobs.end() ? same->second : std::min(logprob, ceiling);
      sum += std::exp(logprob) * std::fabs(logprob - theirs);
      weights += std::exp(logprob);
    }
  }
  return sum / weights;
}

}  // namespace

std::optional<Answer> WeightsSignature::read_answer(const Json& completion) {
  Answer answer{prompt_tokens_in(member(completion, "usage"))};
  const Json& logprobs = member(first_of(member(completion, "choices")), "logprobs");
  add_tokens(answer, first_of(member(logprobs, "top_logprobs")));
  if (const Json& token = first_of(member(logprobs, "tokens")); token.is_string())
    add_token(answer, token, first_of(member(logprobs, "token_logprobs")));
  // llama.cpp answers in the form of the chat API.
  for (const Json& each : member(first_of(member(logprobs, "content")), "top_logprobs"))
    add_token(answer, text_at(each, "token"), member(each, "logprob"));
  return answer.logprobs.empty() ? std::nullopt : std::optional(std::move(answer));
}

std::optional<WeightsSignature> WeightsSignature::read(const Json& document) {
  const Json& answers = member(document, "answers");
  if (member(document, "version") != kSignatureVersion || answers.size() != kSignaturePrompts.size())
    return std::nullopt;
  WeightsSignature signature;
  if (const Json& noise = member(document, "noise"); noise.is_number())
    signature.noise = std::clamp(noise.get<double>(), 0.0, kMostTolerance);
  for (const Json& each : answers) {
    Answer& answer = signature.answers.emplace_back(Answer{prompt_tokens_in(each)});
    add_tokens(answer, member(each, "logprobs"));
    if (answer.logprobs.empty()) return std::nullopt;
  }
  return signature;
}

Json WeightsSignature::json() const {
  Json list = Json::array();
  for (const Answer& answer : answers)
    list.push_back({{"prompt_tokens", answer.prompt_tokens}, {"logprobs", answer.logprobs}});
  return {{"version", kSignatureVersion}, {"answers", std::move(list)}, {"noise", noise}};
}

bool have_other_tokenizers(const WeightsSignature& a, const WeightsSignature& b) {
  return !std::ranges::equal(a.answers, b.answers, [](const Answer& one, const Answer& other) {
    return one.prompt_tokens == other.prompt_tokens || one.prompt_tokens == 0 || other.prompt_tokens == 0;
  });
}

double distance(const Answer& a, const Answer& b) {
  const bool has_logits = has_raw_logits(a) || has_raw_logits(b);
  return distance_of_logprobs(as_logprobs(a, has_logits), as_logprobs(b, has_logits));
}

double distance(const WeightsSignature& a, const WeightsSignature& b) {
  const bool has_logits =
      std::ranges::any_of(a.answers, has_raw_logits) || std::ranges::any_of(b.answers, has_raw_logits);
  double sum = 0;
  for (std::size_t i = 0; i < a.answers.size(); ++i)
    sum += distance_of_logprobs(as_logprobs(a.answers[i], has_logits), as_logprobs(b.answers.at(i), has_logits));
  return sum / static_cast<double>(a.answers.size());
}

double tolerance_between(const WeightsSignature& a, const WeightsSignature& b) {
  const double rounding = kToleranceForEachStep * std::max(rounding_step(a), rounding_step(b));
  return std::min(std::max(kLeastTolerance, rounding) + 2 * std::max(a.noise, b.noise), kMostTolerance);
}

bool is_beyond_noise(const WeightsSignature& a, const WeightsSignature& b) {
  return distance(a, b) > kLeastChange + 3 * std::max(a.noise, b.noise);
}

}  // namespace kvroute
