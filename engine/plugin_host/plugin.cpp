#include "engine/plugin_host/plugin.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/plugin_host/parameters.hpp"
#include "engine/plugin_host/text_writer.hpp"

namespace kvroute {
namespace {

// Empty if the host can act on it.
std::string flaw_of(const kvr_decision& decision, const kvr_candidates& candidates, std::uint32_t abi_minor) {
  if (decision.action > (abi_minor == 0 ? KVR_DEFER : KVR_WAIT_FOR_ROOM))
    return fmt::format("select gave the unknown action {}", decision.action);
  if (decision.kdn != KVR_NONE && decision.kdn >= candidates.kdn_count)
    return fmt::format("select chose KDN {} of {}", decision.kdn, candidates.kdn_count);
  if (decision.action != KVR_REJECT && decision.worker >= candidates.worker_count)
    return fmt::format("select chose worker {} of {}", static_cast<std::int32_t>(decision.worker),
                       candidates.worker_count);
  if (decision.action >= KVR_DEFER && !std::isfinite(decision.priority))
    return "select deferred with a priority that is not finite";
  return {};
}

}  // namespace

Plugin::Plugin(std::string name, const std::string& config_json, std::unique_ptr<Library> library,
               const HostServices& services)
    : name_(std::move(name)),
      library_(std::move(library)),
      calls_(library_->descriptor()),
      log_(services.log),
      host_(services.queries),
      seed_(services.seed),
      watched_(services.monitor, name_) {
  host_.struct_size = sizeof host_;
  host_.abi_minor = KVR_ABI_MINOR;
  host_.host_data = this;
  host_.now_s = [](const kvr_host* host) noexcept {
    return to_seconds(static_cast<Plugin*>(host->host_data)->now_.time_since_epoch());
  };
  host_.random = [](const kvr_host* host) noexcept {
    auto& self = *static_cast<Plugin*>(host->host_data);
    return mix(self.seed_, self.draws_++);
  };
  host_.log = [](const kvr_host* host, std::uint32_t level, kvr_str message) noexcept {
    auto& self = *static_cast<Plugin*>(host->host_data);
    if (message.data == nullptr) return;
    if (level == KVR_LOG_FAULT) self.last_fault_ = printable({message.data, message.size}, 1024);
    if (level == KVR_LOG_FAULT || !self.log_) return;
    self.log_(static_cast<log::Level>(std::min(level, KVR_LOG_WARN)),
              (self.name_ + ": ").append(message.data, message.size));
  };

  const ParameterValues values = check_parameters(*library_, config_json);
  std::vector<kvr_str> texts;
  texts.reserve(values.texts.size());
  for (const std::string& text : values.texts) texts.push_back({text.data(), text.size()});
  const kvr_config config{.struct_size = sizeof config,
                          .json = {config_json.data(), config_json.size()},
                          .numbers = values.numbers.data(),
                          .texts = texts.data(),
                          .descriptor = library_->own_descriptor()};
  std::string reason;
  const kvr_writer error = writer_to(reason);
  try {
    if (calls_.create(&config, &host_, &error, &self_) == KVR_OK) return;
  } catch (...) {
    reason = "it threw an exception";
  }
  throw InputError("it refused to start: " + (reason.empty() ? "no reason given" : printable(reason, 1024)));
}

Plugin::~Plugin() { notify("destroy", calls_.destroy); }

template <class Function, class... Args>
void Plugin::notify(const char* call, Function* function, Args... args) noexcept {
  if (function == nullptr) return;
  watched_.enter(call);
  try {
    function(self_, args...);
  } catch (...) {
    if (std::has_single_bit(++exceptions_) && log_)
      log_(log::Level::warn, fmt::format("{}: {} threw an exception", name_, call));
  }
  watched_.leave();
}

template <class Function, class Answer>
bool Plugin::ask(const char* call, Function* function, const kvr_candidates& candidates, kvr_context* context,
                 Answer& answer, Time now) {
  now_ = now;
  last_fault_.clear();
  watched_.enter(call);
  try {
    if (function(self_, &candidates, context, &answer) != KVR_OK && last_fault_.empty())
      last_fault_ = fmt::format("{} returned an error", call);
  } catch (...) {
    last_fault_ = fmt::format("{} threw an exception", call);
  }
  watched_.leave();
  return last_fault_.empty();
}

std::optional<kvr_decision> Plugin::select(const kvr_candidates& candidates, kvr_context* context, Time now) {
  kvr_decision decision = open_decision();
  if (!ask("select", calls_.select, candidates, context, decision, now)) return std::nullopt;
  if (calls_.abi_minor == 0) {
    decision.flags &= ~KVR_WHOLE;
    decision.prefill_worker = decision.kv_source = KVR_NONE;
  }
  last_fault_ = flaw_of(decision, candidates, calls_.abi_minor);
  return last_fault_.empty() ? std::optional(decision) : std::nullopt;
}

bool Plugin::filter(const kvr_candidates& candidates, kvr_context* context, kvr_filtering& filtering, Time now) {
  const std::uint8_t* keep = filtering.keep;
  if (!ask("filter", calls_.filter, candidates, context, filtering, now)) return false;
  if (filtering.keep != keep) last_fault_ = "filter replaced the array keep; write into it";
  if (filtering.if_none != KVR_DEFER && filtering.if_none != KVR_REJECT)
    last_fault_ = fmt::format("filter set if_none to {}, and not to KVR_DEFER or KVR_REJECT", filtering.if_none);
  return last_fault_.empty();
}

bool Plugin::score(const kvr_candidates& candidates, kvr_context* context, const kvr_scoring& scoring, Time now) {
  constexpr double kLongestS = 1e12;  // So that a sum is finite too.
  kvr_scoring given = scoring;
  if (!ask("score", calls_.score, candidates, context, given, now)) return false;
  if (given.delay_s != scoring.delay_s) last_fault_ = "score replaced the array delay_s; write into it";
  if (!std::all_of(scoring.delay_s, scoring.delay_s + candidates.worker_count,
                   [](double delay_s) { return std::abs(delay_s) <= kLongestS; }))
    last_fault_ = "score gave a delay that is not a number from -1e12 to 1e12; a filter can rule a worker out";
  return last_fault_.empty();
}

void Plugin::placed(const kvr_candidates& candidates, kvr_context* context, const kvr_placement& placement, Time now) {
  now_ = now;
  notify("placed", calls_.placed, &candidates, context, &placement);
}

void Plugin::first_token(const kvr_progress& progress, Time now) {
  now_ = now;
  notify("first_token", calls_.first_token, &progress);
}

void Plugin::done(const kvr_progress& progress, Time now) {
  now_ = now;
  notify("done", calls_.done, &progress);
}

void Plugin::node_joined(std::uint32_t kind, const kvr_node& node) {
  notify("node_joined", calls_.node_joined, kind, &node);
}
void Plugin::node_left(std::uint32_t kind, const kvr_node& node) { notify("node_left", calls_.node_left, kind, &node); }

std::string Plugin::debug_json() {
  std::string json;
  const kvr_writer out = writer_to(json);
  notify("debug_json", calls_.debug_json, &out);
  return json;
}

}  // namespace kvroute
