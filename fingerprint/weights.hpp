// A worker's weights signature: its log-probabilities for a few fixed prompts. Nothing that an engine says of itself
// tells two sets of weights apart, and these do. docs/fingerprints.md has the measurements behind the tolerance.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "base/json.hpp"

namespace kvroute {

// Each leaves the next token open, since a model that is sure of it looks the same after any training. Signatures are
// kept in files, so a change here needs a new version in them.
inline constexpr std::array<std::string_view, 12> kSignaturePrompts = {
    "The thing that matters most is", "User: What should I do today?\nAssistant:",
    "def main():\n    result =",      "Question: Who are you?\nAnswer: I am",
    "She opened the door and saw",    "Das Wichtigste im Leben ist",
    "To solve the equation, first",   "{\"name\": \"",
    "In summary, the patient",        "Dear customer,\n\nWe",
    "Here is a short list:\n1.",      "I'm sorry, but",
};
inline constexpr int kSignatureTokens = 5;  // The likeliest, for each prompt.
// Under this key, a capability file may hold a signature. It is no part of the fingerprint.
inline constexpr const char* kSignatureKey = "weights_signature";

struct WeightsSignature {
  struct Answer {
    std::uint32_t prompt_tokens = 0;         // 0 if the engine did not say.
    std::map<std::string, double> logprobs;  // Or raw logits, from an engine that is set to give those.
  };
  std::vector<Answer> answers;  // One for each prompt.
  double noise = 0;             // Its distance from a second measurement of the same worker.

  // From a reply of /v1/completions. Nothing if it has no log-probabilities.
  static std::optional<Answer> read_answer(const Json& completion);
  // Nothing unless json() could have written it.
  static std::optional<WeightsSignature> read(const Json& document);
  Json json() const;
};

bool have_other_tokenizers(const WeightsSignature& a, const WeightsSignature& b);
// The mean difference of their log-probabilities, in nats. Each token counts by its probability.
double distance(const WeightsSignature& a, const WeightsSignature& b);
// The same for one prompt.
double distance(const WeightsSignature::Answer& a, const WeightsSignature::Answer& b);
// How far apart the same weights may be on these two workers, whatever their kernels and precisions.
double tolerance_between(const WeightsSignature& a, const WeightsSignature& b);
// Whether they differ by more than two measurements of one worker do.
bool is_beyond_noise(const WeightsSignature& a, const WeightsSignature& b);

}  // namespace kvroute
