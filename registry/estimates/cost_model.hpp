#pragma once

#include <compare>
#include <cstdint>

namespace kvroute {

// What an engine's steps cost. The defaults stand for an 8B model in bf16 on one H100, and are derived on paper in
// docs/harness.md.
struct CostModel {
  double step_s = 6e-3;               // Reading the weights, once a step.
  double token_s = 30e-6;             // Per prompt token.
  double attention_s = 1e-9;          // Per pair of a prompt token and one before it.
  double decode_s = 30e-6;            // Per decoding request and step.
  double context_s = 50e-9;           // Per token that a decoding request has behind it, each step.
  std::uint32_t chunk_tokens = 2048;  // Prompt tokens in one step, at most.
  double prompt_s = 0;                // Per token of the whole prompt, cached or not: rendering and tokenizing.
  double lag_s = 5e-3;                // Per request, outside its steps. It holds up no other.

  // Computing prompt positions [from, to).
  double work_s(double from, double to) const {
    return token_s * (to - from) + attention_s * (to * to - from * from) / 2;
  }
  // The same, with tokenizing and its share of the steps, beside requests that hold `active_tokens`.
  double prefill_s(double from, double to, double active_tokens) const {
    return work_s(from, to) + (to - from) / chunk_tokens * (step_s + context_s * active_tokens) + prompt_s * to;
  }
  // A step in which `requests` decode, with `context_tokens` behind them in all.
  double decode_step_s(double requests, double context_tokens) const {
    return step_s + decode_s * requests + context_s * context_tokens;
  }
  CostModel slowed(double factor) const {
    return {step_s * factor,
            token_s * factor,
            attention_s * factor,
            decode_s * factor,
            context_s * factor,
            chunk_tokens,
            prompt_s,
            lag_s};
  }
  auto operator<=>(const CostModel&) const = default;
};

// The values are the ABI's KVR_CONFIDENCE_ ones.
enum class Confidence : std::uint8_t { assumed, stated, borne_out };

struct LearnedCosts {
  CostModel costs;
  double error = 1;  // Of its predictions, as a share of the time.
  bool is_borne_out = false;
};

}  // namespace kvroute
