// Where workers' profiles come from, but for measurement: a name, a file, or a model's config.
#include "bench/model/profiles.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/hardware/roofline.hpp"
#include "commands.hpp"
#include "engine/config/document.hpp"

namespace kvroute::bench {
namespace {

constexpr auto kPrecisions = std::to_array<std::pair<std::string_view, Precision>>({{"bf16", Precision::bf16},
                                                                                    {"fp8", Precision::fp8},
                                                                                    {"fp4", Precision::fp4},
                                                                                    {"int8", Precision::int8},
                                                                                    {"int4", Precision::int4},
                                                                                    {"fp16", Precision::bf16},
                                                                                    {"bfloat16", Precision::bf16},
                                                                                    {"float16", Precision::bf16},
                                                                                    {"nvfp4", Precision::fp4},
                                                                                    {"mxfp4", Precision::fp4}});

template <class Table, class Name>
std::vector<std::string> names_in(const Table& table, Name name) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& each : table) names.emplace_back(std::invoke(name, each));
  return names;
}

// In any letter case. `lacking` begins the message for a name that the table has not.
template <class Table, class Name>
const auto& entry_named(const Table& table, Name name, std::string_view wanted, std::string_view lacking) {
  const auto* found = std::ranges::find(table, ascii_lower(trim(wanted)), name);
  if (found != table.end()) return *found;
  throw InputError(
      fmt::format("{} \"{}\"; the known ones are {}", lacking, printable(wanted), listed(names_in(table, name))));
}

Gpu gpu_named(std::string name) {
  name = ascii_lower(name);
  if (name.size() > 4 && name.ends_with("sxm")) name.resize(name.size() - 4);
  return entry_named(kGpus, &Gpu::name, name, "--gpu: there are no figures for");
}

Architecture architecture_at(const std::string& given) {
  const bool is_folder = std::filesystem::is_directory(given);
  const std::string path = is_folder ? (std::filesystem::path(given) / "config.json").string() : given;
  if (path != "-" && !std::filesystem::exists(path))
    throw InputError(
        fmt::format("--model: {} does not exist; download the model's config.json, and name it or its folder", path));
  const Json config = read_document(path, RepeatedKeys::last_wins);
  try {
    return read_architecture(kvroute::Setting(config, ""));
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}: {}. To measure a worker instead, use calibrate.", file_label(path), error.what()));
  }
}

Factors factors_of(const std::vector<double>& values) {
  if (values.empty()) return {};
  return {values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7], values[8]};
}

void describe(const Derived& derived, const Deployment& on) {
  const WorkerSpec& worker = derived.profile;
  fmt::print(stderr,
             "This model has {:.0f} billion parameters, which take {:.0f} GB in {}. On {} {}, they leave room for {} "
             "tokens of KV in {}.\n",
             derived.weights / 1e9, derived.weight_bytes / 1e9,
             std::ranges::find(kPrecisions, on.precision, &decltype(kPrecisions)::value_type::second)->first, on.gpus,
             on.gpu.name, worker.cache_tokens, on.kv_value_bytes == 1 ? "fp8" : "bf16");
  fmt::print(stderr, "It should take {} These are predictions, and may well be off by {:.0f}%{}.\n",
             speed_words(worker.costs.value_or(CostModel())), 100 * worker.hardware.error,
             derived.is_like_the_measured ? "" : ", since no such server was among the measured ones");
}

}  // namespace

std::vector<std::string> hardware_names() { return names_in(kNamedProfiles, &NamedProfile::name); }
std::vector<std::string> gpu_names() { return names_in(kGpus, &Gpu::name); }

std::string speed_words(const CostModel& costs) {
  return fmt::format("{} for a new prompt of 1,000 tokens, and {} for each token of a reply.",
                     duration_words(costs.lag_s + costs.prefill_s(0, 1000, 0)),
                     duration_words(costs.decode_step_s(1, 1000)));
}

WorkerSpec load_profile(const std::string& name) {
  WorkerSpec profile;
  if (std::error_code ignored;
      name == "-" || name.find_first_of("./") != std::string::npos || std::filesystem::exists(name, ignored)) {
    read_profile_file(name, profile);
    return profile;
  }
  const NamedProfile& found =
      entry_named(kNamedProfiles, &NamedProfile::name, name, "--profile: there is no file or hardware");
  std::tie(profile.costs, profile.cache_tokens, profile.hardware) =
      std::tie(found.costs, found.cache_tokens, found.hardware);
  return profile;
}

int profile(const ProfileFlags& flags) {
  const auto precision = [](const std::string& name, std::string_view lacking) {
    return entry_named(kPrecisions, &decltype(kPrecisions)::value_type::first, name, lacking).second;
  };
  const Gpu gpu = gpu_named(flags.gpu);
  const Architecture model = architecture_at(flags.model);
  const std::optional<Precision> chosen =
      flags.dtype.empty() ? model.precision : precision(flags.dtype, "--dtype: there is no precision");
  if (!chosen) throw InputError("the model's quantization_config is of an unknown kind; give --dtype");
  const Deployment deployment{
      gpu,          static_cast<double>(flags.tp), *chosen, flags.kv_dtype == "fp8" ? 1.0 : 2.0, flags.memory_share,
      flags.host_gb};
  const Derived derived = derive_profile(model, deployment, factors_of(flags.factors));
  describe(derived, deployment);
  if (model.context_tokens > static_cast<double>(derived.profile.cache_tokens))
    fmt::print(
        stderr,
        "The cache is smaller than the model's context of {} tokens, so an engine needs a shorter one or more GPUs.\n",
        model.context_tokens);
  fmt::print("{}\n", to_pretty_text(profile_of(derived.profile, true)));
  return 0;
}

}  // namespace kvroute::bench
