#include "fingerprint/weights.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

using Answer = WeightsSignature::Answer;

constexpr int kSignatureVersion = 1;
constexpr std::size_t kMostTokens = 32, kLongestToken = 256;
constexpr double kLeastLogprob = -30;

const Json& first_of(const Json& list) { return list.is_array() && !list.empty() ? list.front() : member(list, ""); }

// Pieces of characters may all be printed alike, and then the likeliest stands for them.
void add_token(Answer& answer, const std::string& token, const Json& logprob) {
  if (!logprob.is_number() || !(logprob.get<double>() <= 1e-3) || answer.logprobs.size() == kMostTokens) return;
  double& kept = answer.logprobs.try_emplace(token.substr(0, kLongestToken), kLeastLogprob).first->second;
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

double distance(const Answer& a, const Answer& b) {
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
  return {{"version", kSignatureVersion}, {"answers", std::move(list)}};
}

bool have_other_tokenizers(const WeightsSignature& a, const WeightsSignature& b) {
  return !std::ranges::equal(a.answers, b.answers, [](const Answer& one, const Answer& other) {
    return one.prompt_tokens == other.prompt_tokens || one.prompt_tokens == 0 || other.prompt_tokens == 0;
  });
}

double distance(const WeightsSignature& a, const WeightsSignature& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.answers.size(); ++i) sum += distance(a.answers[i], b.answers.at(i));
  return sum / static_cast<double>(a.answers.size());
}

}  // namespace kvroute
