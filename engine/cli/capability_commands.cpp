#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/cli/run.hpp"
#include "engine/config/capability_file.hpp"
#include "engine/config/setting.hpp"
#include "engine/probes/weighing.hpp"
#include "fingerprint/compare.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxCellBytes = 100;

// It never suspends, so neither does a task that waits for nothing else.
struct BlockingAsker {
  io::Task<http::Fetched> operator()(std::string route, std::string body) const {
    const Time deadline = io::now() + std::chrono::seconds(body.empty() ? 5 : 120);
    const http::Call call{&url, body.empty() ? "GET" : "POST", route, headers, body, deadline};
    co_return http::fetch_and_block(call, 16 << 20);
  }

  Url url;
  std::string headers{http::kJsonContentType};
};

template <class T>
T result_of(const io::Task<T>& task) {
  task.start();
  return task.await_resume();
}

std::optional<WeightsSignature> signature_in(const Json& document, const std::string& file) {
  const Json& given = member(document, kSignatureKey);
  std::optional<WeightsSignature> signature = WeightsSignature::read(given);
  if (!signature && !given.is_null())
    throw InputError(fmt::format("{}: {} is not as fingerprint --probe writes it", file_label(file), kSignatureKey));
  return signature;
}

// Null unless both files have a signature.
Json compare_weights(const Json& left, const Json& right, const CapabilityFlags& flags) {
  const auto a = signature_in(left, flags.file), b = signature_in(right, flags.other_file);
  if (!a || !b) return nullptr;
  const bool is_same_tokenizer = !have_other_tokenizers(*a, *b);
  const double tolerance = flags.tolerance.value_or(tolerance_between(*a, *b));
  return {{"agree", is_same_tokenizer && distance(*a, *b) <= tolerance},
          {"distance", distance(*a, *b)},
          {"tolerance", tolerance},
          {"same_tokenizer", is_same_tokenizer}};
}

int print_draft(const CapabilityFlags& flags) {
  Url url;
  Setting(Json(flags.probe_url), "--probe").url(url);
  BlockingAsker asker{url};
  http::add_bearer(asker.headers, key_from_environment(flags.api_key_env));
  const AskEngine ask = asker;
  const CapabilityDraft draft = result_of(probe_capabilities(ask));
  if (!draft.problem.empty()) throw std::runtime_error(url.text() + draft.problem);
  Json document = parse_json(draft.json);
  if (!flags.no_weights) {
    const Weighing weighing = result_of(measure_weights(ask, {draft.traits.model, draft.traits.has_slots}));
    if (weighing.signature) document[kSignatureKey] = weighing.signature->json();
    if (!weighing.signature) fmt::print(stderr, "Its weights are unknown: the server {}.\n", weighing.problem);
  }
  fmt::print("{}\n", to_pretty_text(document));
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
  const Json weights = compare_weights(left, right, flags);
  if (member(weights, "agree") == false) comparison.status = Compatibility::incompatible;
  if (flags.json) {
    Json result = comparison.json();
    if (!weights.is_null()) result["weights"] = weights;
    fmt::print("{}\n", to_pretty_text(result));
  } else {
    fmt::print("{}\n", name_of(comparison.status));
    if (!weights.is_null()) {
      fmt::print("The weights {}: their signatures are {:.3f} apart, and the tolerance is {:.3g}.{}\n",
                 weights["agree"] == true ? "agree" : "differ", weights["distance"].get<double>(),
                 weights["tolerance"].get<double>(),
                 weights["same_tokenizer"] == true ? "" : " Their tokenizers count the same prompts differently.");
    }
    print_table(comparison);
  }
  return comparison.status == Compatibility::compatible ? 0 : 1;
}

}  // namespace kvroute
