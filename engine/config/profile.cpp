// A worker's profile, as it is read and written.
#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {

void read_profile(const Setting& setting, WorkerSpec& worker) {
  CostModel& costs = worker.costs ? *worker.costs : worker.costs.emplace();
  setting.object([&](Setting::Keys& keys) {
    const auto read = [&](const char* key, double& seconds, double unit) {
      if (!keys[key].given()) return;
      keys[key].number(seconds, 0, 1e6);
      seconds *= unit;
    };
    read("step_ms", costs.step_s, 1e-3);
    read("token_us", costs.token_s, 1e-6);
    read("prompt_us", costs.prompt_s, 1e-6);
    read("attention_ns", costs.attention_s, 1e-9);
    read("decode_us", costs.decode_s, 1e-6);
    read("lag_ms", costs.lag_s, 1e-3);
    read("context_ns", costs.context_s, 1e-9);
    keys["chunk_tokens"].integer(costs.chunk_tokens, 1, 1'000'000);
    keys["cache_tokens"].integer(worker.cache_tokens, 1, 1'000'000'000);
    keys["batch_limit"].integer(worker.capacity, 0, 1'000'000);
    Hardware& hardware = worker.hardware;
    keys["kv_bytes_per_token"].integer(hardware.kv_bytes_per_token, 1, 1'000'000'000);
    keys["host_tokens"].integer(hardware.host_tokens, 0, 1'000'000'000);
    keys["gpus"].integer(hardware.gpus, 1, 1024);
    keys["hybrid"].flag(hardware.is_hybrid);
    keys["error"].number(hardware.error, 0, 0.9);
  });
}

Json profile_of(const CostModel& costs) {
  const auto rounded = [](double value) { return parse_number(fmt::format("{:.3g}", value)).value_or(0); };
  return {{"step_ms", rounded(std::max(1e3 * costs.step_s, 0.001))},
          {"token_us", rounded(1e6 * costs.token_s)},
          {"attention_ns", rounded(1e9 * costs.attention_s)},
          {"prompt_us", rounded(1e6 * costs.prompt_s)},
          {"decode_us", rounded(1e6 * costs.decode_s)},
          {"context_ns", rounded(1e9 * costs.context_s)},
          {"lag_ms", rounded(1e3 * costs.lag_s)},
          {"chunk_tokens", costs.chunk_tokens}};
}

Json profile_of(const WorkerSpec& worker, bool with_hardware) {
  Json profile = profile_of(worker.costs.value_or(CostModel()));
  if (worker.cache_tokens != 0) profile["cache_tokens"] = worker.cache_tokens;
  if (worker.capacity != 0) profile["batch_limit"] = worker.capacity;
  const Hardware& hardware = worker.hardware;
  if (!with_hardware) return profile;
  profile["kv_bytes_per_token"] = std::llround(hardware.kv_bytes_per_token);
  if (hardware.host_tokens != 0) profile["host_tokens"] = hardware.host_tokens;
  if (hardware.is_hybrid) profile["hybrid"] = true;
  profile.update({{"gpus", hardware.gpus}, {"error", hardware.error}});
  return profile;
}

void read_profile_file(const std::string& path, WorkerSpec& worker) {
  const Json document = read_document(path, RepeatedKeys::refuse);
  try {
    if (document.is_null()) throw InputError("it is empty");
    read_profile(Setting(document, ""), worker);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file_label(path), error.what()));
  }
}

}  // namespace kvroute
