#pragma once

#include <optional>
#include <string>

#include "engine/config/setting.hpp"

namespace kvroute::bench {

enum class Precision { bf16, fp8, fp4, int8, int4 };

// What a language model stores, reads and computes. Each amount is summed over its layers.
struct Architecture {
  double layers = 0, hidden = 0, heads = 0;
  double context_tokens = 0;  // 0 if it states none.
  double kv_heads = 1;        // The parts into which a token's KV can be split. Latent attention has one.

  double dense_weights = 0;  // That every token goes through.
  double head_weights = 0, embedding_weights = 0;
  double expert_layers = 0, experts = 0, active_experts = 0;
  double weights_of_expert = 0;

  // Values of one KV head: stored for each token, and read in a step for each token behind a reply.
  double stored_values = 0, read_values = 0;
  double window_values = 0;  // Read in a step however long the context is, by sliding or sparse attention.
  double state_values = 0;   // Of a request's linear attention, over all heads.
  double pair_flops = 0;     // For a prompt token and an earlier one.
  double window_flops = 0;   // For a prompt token, by sliding or sparse attention.

  std::optional<Precision> precision = Precision::bf16;  // Of its checkpoint; nothing if that is of an unknown kind.
};

// From a config.json of Hugging Face's. Throws InputError, naming the field, for a model that this cannot describe.
Architecture read_architecture(const kvroute::Setting& config);

}  // namespace kvroute::bench
