#include "bench/hardware/architecture.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute::bench {
namespace {

using Synonyms = std::initializer_list<const char*>;

constexpr double kLargestSize = 1e8;

class ModelFields {
 public:
  explicit ModelFields(Setting section) : section_(std::move(section)) {}

  Setting at(const std::string& key) const {
    return {member(section_.json(), key), section_.path().empty() ? key : section_.path() + "." + key};
  }
  std::string word(const std::string& key) const { return ascii_lower(text_at(section_.json(), key)); }
  bool is(const std::string& key, bool value) const { return at(key).json() == value; }

  // The first of these that is stated, and is not 0.
  double size_or(Synonyms keys, double otherwise) const {
    for (const char* key : keys) {
      double size = 0;
      at(key).integer(size, 0, static_cast<std::uint64_t>(kLargestSize));
      if (size != 0) return size;
    }
    return otherwise;
  }
  double size(Synonyms keys) const {
    const double found = size_or(keys, 0);
    if (found == 0) at(*keys.begin()).fail("is missing, and a profile needs it");
    return found;
  }

  void refuse_unknown_parts() const {
    for (const auto& [key, value] : section_.map()) {
      if (!value.given() || value.json() == false || value.json() == 0) continue;
      for (const std::string_view start :
           {"mamba", "ssm_", "state_size", "hybrid_override_pattern", "block_configs", "compress_ratios",
            "linear_attn_config", "num_kv_shared_layers", "cross_attention_layers", "is_encoder_decoder",
            "hybrid_layer_pattern", "full_attn_idxs", "attention_k_eq_v", "zero_expert_num"}) {
        if (key.starts_with(start)) value.fail("this kind of model cannot be described");
      }
    }
    for (const Setting& type : at("attn_type_list").list()) {
      if (type.json() != 1) type.fail("this kind of attention cannot be described");
    }
  }

 private:
  Setting section_;
};

struct LayerKinds {
  double full = 0, sliding = 0, linear = 0;
};

LayerKinds layer_kinds(const ModelFields& fields, double layers) {
  LayerKinds kinds;
  const std::vector<Setting> types = fields.at("layer_types").list();
  for (const Setting& each : types) {
    std::string type;
    each.text(type);
    if (type != "full_attention" && type != "chunked_attention" && type != "sliding_attention" &&
        type != "linear_attention")
      each.fail(fmt::format("a layer of the kind \"{}\" cannot be described", printable(type)));
    ++(type == "sliding_attention" ? kinds.sliding : (type == "linear_attention" ? kinds.linear : kinds.full));
  }
  if (types.empty()) {
    const double interval = fields.size_or({"full_attention_interval"}, 0);
    const bool has_pattern = fields.at("sliding_window_pattern").json().is_number();
    const double pattern = has_pattern ? fields.size_or({"sliding_window_pattern"}, 1) : 1;
    kinds.full = std::floor(layers / (interval != 0 ? interval : pattern));
    (interval != 0 ? kinds.linear : kinds.sliding) = layers - kinds.full;
  } else if (static_cast<double>(types.size()) != layers) {
    fields.at("layer_types").fail("must have an entry for each of num_hidden_layers");
  }
  // A prefix cache keeps all the KV of a model whose every layer slides.
  if (kinds.full == 0) std::swap(kinds.full, kinds.sliding);
  if (kinds.full == 0) throw InputError("it has no layer of attention with a KV cache");
  return kinds;
}

void add_grouped_attention(const ModelFields& fields, const LayerKinds& kinds, Architecture& model) {
  const double head = fields.size_or({"head_dim", "kv_channels"}, std::floor(model.hidden / model.heads));
  model.kv_heads =
      fields.is("multi_query", true) ? 1 : fields.size_or({"num_key_value_heads", "num_kv_heads"}, model.heads);
  const double query_sized = fields.is("attn_output_gate", true) ? 3 : 2;
  model.dense_weights +=
      (kinds.full + kinds.sliding) * model.hidden * head * (query_sized * model.heads + 2 * model.kv_heads);
  model.stored_values = model.read_values = kinds.full * 2 * head;
  model.pair_flops = kinds.full * 4 * model.heads * head;
  if (kinds.sliding == 0) return;
  const double window = fields.size({"sliding_window"});
  model.window_values = kinds.sliding * 2 * head * window;
  model.window_flops = kinds.sliding * 4 * model.heads * head * window;
}

void add_latent_attention(const ModelFields& fields, double layers, Architecture& model) {
  const double latent = fields.size({"kv_lora_rank"}), rotary = fields.size({"qk_rope_head_dim"});
  const double key = fields.size({"qk_nope_head_dim"}), value = fields.size({"v_head_dim"});
  const double rank = fields.size_or({"q_lora_rank"}, 0), queries = model.heads * (key + rotary);
  model.dense_weights += layers * ((rank != 0 ? rank * (model.hidden + queries) : model.hidden * queries) +
                                   model.hidden * (latent + rotary) + latent * model.heads * (key + value) +
                                   model.heads * value * model.hidden);
  model.stored_values = model.read_values = layers * (latent + rotary);
  model.pair_flops = layers * 2 * (queries + model.heads * value);

  // With sparse attention, a small index of one byte a value is searched for the tokens to attend to.
  const double chosen = fields.size_or({"index_topk"}, 0);
  if (chosen == 0) return;
  const double index = layers * fields.size({"index_head_dim"});
  model.window_values = model.read_values * chosen;
  model.window_flops = layers * 2 * model.heads * (2 * latent + rotary) * chosen;
  model.read_values = index / 2;
  model.stored_values += index / 2;
  model.pair_flops = index * fields.size({"index_n_heads"});
}

void add_linear_attention(const ModelFields& fields, double layers, Architecture& model) {
  const double key = fields.size({"linear_key_head_dim"});
  const double values = fields.size({"linear_num_value_heads"}) * fields.size({"linear_value_head_dim"});
  model.dense_weights += layers * model.hidden * (2 * fields.size({"linear_num_key_heads"}) * key + 3 * values);
  model.state_values = layers * values * key;
}

void add_experts(const ModelFields& fields, double matrices, Architecture& model) {
  model.active_experts = fields.size({"num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk"});
  if (model.active_experts > model.experts) fields.at("num_experts_per_tok").fail("is more than there are experts");
  const double leading = fields.size_or({"first_k_dense_replace", "moe_layer_start_index"}, 0) +
                         static_cast<double>(fields.at("mlp_only_layers").list().size());
  const double step = fields.size_or({"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq"}, 1);
  model.expert_layers = std::floor(std::max(model.layers - leading, 0.0) / step);
  const double width = fields.size({"moe_intermediate_size", "intermediate_size"});
  const double shared = fields.size_or({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"},
                                       fields.word("model_type").starts_with("llama4") ? 1 : 0);
  const double shared_width =
      fields.size_or({"shared_expert_intermediate_size", "shared_intermediate_size"}, shared * width);
  model.weights_of_expert = model.expert_layers * matrices * model.hidden * width;
  model.dense_weights += model.expert_layers * model.hidden * (matrices * shared_width + model.experts);
}

void add_feed_forward(const ModelFields& fields, Architecture& model) {
  const std::string activation = fields.word("hidden_act") + fields.word("activation_function");
  const bool has_gate = activation.empty() || activation == "silu" || activation.starts_with("swi") ||
                        activation.ends_with("glu") || fields.word("model_type").starts_with("gemma");
  const double matrices = has_gate ? 3 : 2;
  model.experts = fields.size_or({"n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"}, 0);
  if (model.experts > 1) {
    add_experts(fields, matrices, model);
  } else if (fields.size_or({"num_experts_per_tok", "moe_intermediate_size"}, 0) > 1) {
    fields.at("num_experts").fail("is missing, though the model has experts");
  }
  if (model.expert_layers == model.layers) return;
  model.dense_weights += (model.layers - model.expert_layers) * matrices * model.hidden *
                         fields.size({"intermediate_size_mlp", "intermediate_size", "ffn_dim"});
}

std::optional<Precision> precision_of(const Json& quantization) {
  if (quantization.is_null()) return Precision::bf16;
  const std::string method = ascii_lower(text_at(quantization, "quant_method") + text_at(quantization, "quant_algo"));
  if (method.find("fp4") != std::string::npos) return Precision::fp4;
  if (method.find("fp8") != std::string::npos) return Precision::fp8;
  const Json& groups = member(quantization, "config_groups");
  const Json& weights = groups.is_object() && !groups.empty() ? member(groups.front(), "weights") : quantization;
  const Json& bits = member(weights, member(weights, "bits").is_null() ? "num_bits" : "bits");
  const bool is_float = text_at(weights, "type") == "float";
  if (bits == 4) return is_float ? Precision::fp4 : Precision::int4;
  if (bits == 8) return is_float ? Precision::fp8 : Precision::int8;
  return std::nullopt;
}

// Hugging Face leaves out of a file what equals the default of the model's class.
Json with_class_defaults(const Json& config) {
  const std::string type = ascii_lower(text_at(config, "model_type"));
  Json defaults = {{"tie_word_embeddings", type.starts_with("gemma") || type.starts_with("cohere")}};
  if (type == "gemma2") defaults.update({{"sliding_window_pattern", 2}, {"head_dim", 256}, {"sliding_window", 4096}});
  if (type == "gemma3_text") {
    defaults.update({{"sliding_window_pattern", 6},
                     {"head_dim", 256},
                     {"sliding_window", 4096},
                     {"vocab_size", 262'208},
                     {"num_attention_heads", 8},
                     {"num_key_value_heads", 4},
                     {"max_position_embeddings", 131'072}});
  }
  return merged(std::move(defaults), config);
}

void check_is_generative(const ModelFields& fields) {
  for (const Setting& each : fields.at("architectures").one_or_list()) {
    std::string name;
    each.text(name);
    if (!name.ends_with("ForCausalLM") && !name.ends_with("ForConditionalGeneration") && !name.ends_with("LMHeadModel"))
      each.fail(fmt::format("{} is not known to be a model that generates text", printable(name)));
  }
}

}  // namespace

Architecture read_architecture(const Setting& config) {
  if (!config.json().is_object()) throw InputError("it is not a JSON object");
  const ModelFields outer(config);
  check_is_generative(outer);
  const Setting section = outer.at("text_config").given() ? outer.at("text_config") : config;
  if (!section.json().is_object()) section.fail("must be an object");
  const Json whole = with_class_defaults(section.json());
  const ModelFields fields(Setting(whole, section.path()));
  fields.refuse_unknown_parts();
  Architecture model{.layers = fields.size({"num_hidden_layers"}),
                     .hidden = fields.size({"hidden_size"}),
                     .heads = fields.size({"num_attention_heads"})};
  if (model.heads > model.hidden) fields.at("num_attention_heads").fail("is more than hidden_size");
  const LayerKinds kinds = layer_kinds(fields, model.layers);
  if (fields.at("kv_lora_rank").given()) {
    add_latent_attention(fields, kinds.full + kinds.sliding, model);
  } else {
    add_grouped_attention(fields, kinds, model);
  }
  if (kinds.linear != 0) add_linear_attention(fields, kinds.linear, model);
  add_feed_forward(fields, model);
  model.context_tokens = fields.size_or({"max_position_embeddings"}, 0);
  model.head_weights = model.hidden * fields.size({"vocab_size"});
  const bool is_tied = fields.is("tie_word_embeddings", true) || outer.is("tie_word_embeddings", true);
  model.embedding_weights = is_tied ? 0 : model.head_weights;
  const ModelFields& quantized = outer.at("quantization_config").given() ? outer : fields;
  model.precision = precision_of(quantized.at("quantization_config").json());
  return model;
}

}  // namespace kvroute::bench
