#include "bench/hardware/roofline.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/input_error.hpp"

namespace kvroute::bench {
namespace {

constexpr double kGib = 1 << 30U;
constexpr double kReservedGib = 4;  // On each GPU, for activations, graphs and the driver.
constexpr double kFewestCacheTokens = 4096, kUsefulCacheTokens = 128 << 10;
constexpr double kNetworkGbPerS = 50;  // For each GPU, between servers.
// The measurements have no long prompts, so this share of the 16-bit peak is not fitted.
constexpr double kAttentionEfficiency = 0.5;
// A step reads only the experts that its tokens choose. The costs are linear, and are exact at these sizes of a batch.
constexpr double kSmallBatch = 4, kLargeBatch = 64;
// About three quarters of the errors on models that were left out of the fit are below these.
constexpr double kDenseError = 0.2, kExpertsError = 0.3;
constexpr double kErrorOfUnmeasured = 0.5;

// Weights of one precision, on the GPUs of a deployment.
struct WeightFormat {
  double bytes;  // With their scales.
  double flops;
};

WeightFormat format_of(Precision precision, const Deployment& on) {
  const auto flops = [&](double tflops) { return 1e12 * on.gpus * (tflops != 0 ? tflops : on.gpu.tflops_16); };
  if (precision == Precision::bf16) return {2, flops(0)};
  if (precision == Precision::fp8) return {1, flops(on.gpu.tflops_8)};
  if (precision == Precision::int8) return {1, flops(0)};
  return {0.5625, flops(precision == Precision::fp4 ? on.gpu.tflops_4 : 0)};
}

class Roofline {
 public:
  Roofline(const Architecture& model, const Deployment& on) : model_(model), on_(on) {}

  double weight_bytes() const { return step_bytes() + 2 * model_.embedding_weights + model_.experts * expert_bytes(); }
  // Where there are more GPUs than KV heads, several hold the same head.
  double kv_bytes(double values) const { return values * on_.kv_value_bytes * std::max(model_.kv_heads, on_.gpus); }
  double cache_tokens() const {
    const double free = on_.gpus * kGib * (on_.gpu.memory_gib * on_.memory_share - kReservedGib) - weight_bytes();
    return free / kv_bytes(model_.stored_values);
  }

  CostModel costs(const Factors& factors) const {
    const double expert_s = factors.expert_weights * expert_bytes() / bandwidth_;
    const double added_experts = (experts_read(kLargeBatch) - experts_read(kSmallBatch)) / (kLargeBatch - kSmallBatch);
    const double fixed_us = model_.layers * (factors.layer_us + factors.sync_us * std::log2(on_.gpus)) +
                            model_.expert_layers * factors.expert_layer_us;
    const double shared_s = factors.compute * 2 * model_.dense_weights / dense_.flops + factors.link * link_s();
    const double attention_flops = kAttentionEfficiency * format_of(Precision::bf16, on_).flops;
    constexpr double kStateBytes = 2 * 4;  // A value in fp32 is read and written.
    return {.step_s = factors.weights * step_bytes() / bandwidth_ + fixed_us / 1e6 +
                      expert_s * (experts_read(kSmallBatch) - kSmallBatch * added_experts),
            .token_s = shared_s + model_.window_flops / attention_flops +
                       factors.expert_compute * 2 * model_.active_experts * model_.weights_of_expert / experts_.flops,
            .attention_s = model_.pair_flops / attention_flops,
            .decode_s = shared_s + expert_s * added_experts +
                        factors.kv * (kv_bytes(model_.window_values) + kStateBytes * model_.state_values) / bandwidth_,
            .context_s = factors.kv * kv_bytes(model_.read_values) / bandwidth_,
            .chunk_tokens = 8192};
  }

 private:
  double step_bytes() const { return model_.dense_weights * dense_.bytes + 2 * model_.head_weights; }
  double expert_bytes() const { return model_.weights_of_expert * experts_.bytes; }
  double experts_read(double batch) const {
    return model_.experts * (1 - std::pow(1 - model_.active_experts / std::max(model_.experts, 1.0), batch));
  }
  // Each layer has two all-reduces, in which a GPU sends a token's 16-bit activations nearly twice.
  double link_s() const {
    const double gb_per_s = on_.gpus <= on_.gpu.most_linked ? on_.gpu.link_gb_per_s : kNetworkGbPerS;
    return model_.layers * 8 * model_.hidden * (on_.gpus - 1) / on_.gpus / (1e9 * gb_per_s);
  }

  const Architecture& model_;
  const Deployment& on_;
  const double bandwidth_ = 1e12 * on_.gpu.memory_tb_per_s * on_.gpus;
  const WeightFormat experts_ = format_of(on_.precision, on_);
  // The 4-bit checkpoints of models with experts leave their other weights as they were.
  const WeightFormat dense_ =
      model_.expert_layers != 0 && experts_.bytes < 1 ? format_of(Precision::bf16, on_) : experts_;
};

bool divides_heads(const Architecture& model, double gpus) {
  return std::fmod(model.heads, gpus) == 0 &&
         std::fmod(std::max(model.kv_heads, gpus), std::min(model.kv_heads, gpus)) == 0;
}

void check_fit(const Architecture& model, const Deployment& deployment) {
  if (!divides_heads(model, deployment.gpus)) {
    throw InputError(fmt::format("--tp: the model's {} heads and {} KV heads cannot be split evenly over {} GPUs",
                                 model.heads, model.kv_heads, deployment.gpus));
  }
  const Roofline roofline(model, deployment);
  if (roofline.cache_tokens() >= kFewestCacheTokens) return;
  Deployment larger = deployment;
  const auto fits = [&] { return Roofline(model, larger).cache_tokens() >= kUsefulCacheTokens; };
  while (larger.gpus < model.heads && !(divides_heads(model, larger.gpus) && fits())) ++larger.gpus;
  throw InputError(
      fmt::format("the model's {:.0f} GB of weights leave no room for a cache on {} {}; try {}a smaller --dtype",
                  roofline.weight_bytes() / 1e9, deployment.gpus, deployment.gpu.name,
                  fits() ? fmt::format("--tp {}, or ", larger.gpus) : ""));
}

}  // namespace

Derived derive_profile(const Architecture& model, const Deployment& deployment, const Factors& factors) {
  check_fit(model, deployment);
  const Roofline roofline(model, deployment);
  Derived derived{.weights = model.dense_weights + model.head_weights + model.embedding_weights +
                             model.experts * model.weights_of_expert,
                  .weight_bytes = roofline.weight_bytes(),
                  .is_like_the_measured = deployment.gpu.is_measured && deployment.gpus <= 8};
  const double kv_bytes = roofline.kv_bytes(model.stored_values);
  const auto tokens = [](double count) { return static_cast<std::uint64_t>(std::min(count, 1e9)); };
  const double error = model.expert_layers != 0 ? kExpertsError : kDenseError;
  derived.profile.costs = roofline.costs(factors);
  derived.profile.cache_tokens = tokens(roofline.cache_tokens());
  derived.profile.hardware = {.kv_bytes_per_token = kv_bytes,
                              .host_tokens = tokens(1e9 * deployment.host_gb / kv_bytes),
                              .gpus = static_cast<std::uint32_t>(deployment.gpus),
                              .is_hybrid = model.state_values != 0,
                              .error = derived.is_like_the_measured ? error : kErrorOfUnmeasured};
  return derived;
}

}  // namespace kvroute::bench
