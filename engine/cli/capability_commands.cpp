#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/cli/run.hpp"
#include "engine/config/capability_file.hpp"
#include "engine/config/setting.hpp"
#include "engine/probes/capability_probe.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxCellBytes = 100;

int print_draft(const CapabilityFlags& flags) {
  Url url;
  Setting(Json(flags.probe_url), "--probe").url(url);
  const CapabilityDraft draft = probe_capabilities(url, key_from_environment(flags.api_key_env));
  fmt::print("{}\n", draft.json);
  fmt::print(
      stderr,
      "Drafted from {}. model.identifier is the name that it serves under, which may be an alias.\nCould not learn:\n",
      draft.engine);
  for (const std::string& path : draft.unlearned) fmt::print(stderr, "  {}\n", path);
  return 0;
}

void print_table(const Comparison& comparison) {
  const auto cell = [](const Json& value) { return value.is_null() ? "-" : printable(to_text(value), kMaxCellBytes); };
  constexpr std::array kReasons = {"value_mismatch", "missing_value", "missing on both sides"};
  std::vector<std::array<std::string, 4>> rows = {{"field", "left", "right", "reason"}};
  for (const Difference& each : comparison.differences) {
    // Beside a conflict, what neither side states is noise.
    if (each.kind == Difference::Kind::both_absent && comparison.status == Compatibility::incompatible) continue;
    rows.push_back({std::string(each.path), cell(*each.left), cell(*each.right),
                    kReasons.at(static_cast<std::size_t>(each.kind))});
  }
  if (rows.size() == 1) return;
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], code_points(row[i]));
  }
  fmt::print("\n");
  for (const auto& row : rows)
    fmt::print("{:<{}}  {:<{}}  {:<{}}  {}\n", row[0], widths[0], row[1], widths[1], row[2], widths[2], row[3]);
}

}  // namespace

int print_fingerprint(const CapabilityFlags& flags) {
  if (!flags.probe_url.empty()) return print_draft(flags);
  if (flags.file.empty()) throw InputError("fingerprint needs a FILE, or --probe URL");
  const CapabilitiesPtr capabilities = read_capability_file(flags.file);
  if (flags.canonical) {
    // Piped, it is the hashed bytes and no more.
    fmt::print("{}{}", capabilities->canonical_text(), isatty(STDOUT_FILENO) != 0 ? "\n" : "");
  } else {
    fmt::print("{}\n", capabilities->fingerprint());
  }
  return 0;
}

int print_compatibility(const CapabilityFlags& flags) {
  const Json left = read_capability_document(flags.file);
  const Json right = read_capability_document(flags.other_file);
  Comparison comparison;
  if (!left.is_null() && !right.is_null()) {
    const CapabilitiesPtr checked_left = checked_capabilities(left, file_label(flags.file));
    comparison = compare(checked_left, checked_capabilities(right, file_label(flags.other_file)));
  }
  if (flags.json) {
    fmt::print("{}\n", to_pretty_text(comparison.json()));
  } else {
    fmt::print("{}\n", name_of(comparison.status));
    print_table(comparison);
  }
  return comparison.status == Compatibility::compatible ? 0 : 1;
}

}  // namespace kvroute
