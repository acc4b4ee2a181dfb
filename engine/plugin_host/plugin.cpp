#include "engine/plugin_host/plugin.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/plugin_host/crash_report.hpp"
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

std::string flaw_of(const kvr_filtering& filtering, const std::uint8_t* keep) {
  if (filtering.if_none != KVR_DEFER && filtering.if_none != KVR_REJECT)
    return fmt::format("filter set if_none to {}, and not to KVR_DEFER or KVR_REJECT", filtering.if_none);
  return filtering.keep != keep ? "filter replaced the array keep; write into it" : "";
}

std::string flaw_of(const kvr_scoring& scoring, std::span<const double> delays_s) {
  constexpr double kLongestS = 1e12;  // So that a sum is finite too.
  if (!std::ranges::all_of(delays_s, [](double delay_s) { return std::abs(delay_s) <= kLongestS; }))
    return "score gave a delay that is not a number from -1e12 to 1e12; a filter can rule a worker out";
  return scoring.delay_s != delays_s.data() ? "score replaced the array delay_s; write into it" : "";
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
    const InsidePlugin inside(name_, "create");
    if (calls_.create(&config, &host_, &error, &self_) == KVR_OK) return;
  } catch (...) {
    reason = "it threw an exception";
  }
  throw InputError("it refused to start: " + (reason.empty() ? "no reason given" : printable(reason, 1024)));
}

// It may run on any thread, away from whatever oversees it.
Plugin::~Plugin() {
  oversight_ = {};
  notify("destroy", "", now_, calls_.destroy);
}

template <class Work>
bool Plugin::call(const char* name, std::string_view tenant, Time now, Work work) {
  now_ = now;
  last_fault_.clear();
  bool has_answer = false;
  const Time started = read_stopwatch();
  watched_.enter(name);
  try {
    const InsidePlugin inside(name_, name);
    has_answer = work();
  } catch (...) {
    last_fault_ = fmt::format("{} threw an exception", name);
  }
  watched_.leave();
  const Duration took = read_stopwatch() - started;
  busy_ += took;
  if (last_fault_.empty() && !has_answer) last_fault_ = fmt::format("{} returned an error", name);
  if (last_fault_.empty() && oversight_.slow != nullptr && took > *oversight_.slow)
    last_fault_ = fmt::format("{} took {:.0f} ms", name, 1000 * to_seconds(took));
  if (!last_fault_.empty() && !is_rehearsal_) note_fault(last_fault_, tenant, took, now);
  return has_answer;
}

template <class Function, class... Args>
void Plugin::notify(const char* name, std::string_view tenant, Time now, Function* function, Args... args) {
  if (function == nullptr) return;
  call(name, tenant, now, [&] {
    function(self_, args...);
    return true;
  });
}

bool Plugin::accept(std::string flaw) {
  if (flaw.empty()) return true;
  last_fault_ = std::move(flaw);
  return false;
}

void Plugin::note_fault(std::string what, std::string_view tenant, Duration took, Time now) {
  const bool is_news = faults_.note(std::move(what), tenant, took, now);
  if (oversight_.on_fault) oversight_.on_fault(*this, tenant, is_news, now);
}

std::optional<kvr_decision> Plugin::select(const Asking& asking) {
  kvr_decision decision = open_decision();
  const bool has_answer = call("select", asking.tenant, asking.now, [&] {
    return calls_.select(self_, &asking.candidates, asking.context, &decision) == KVR_OK &&
           accept(flaw_of(decision, asking.candidates, calls_.abi_minor));
  });
  if (calls_.abi_minor == 0) {
    decision.flags &= ~KVR_WHOLE;
    decision.prefill_worker = decision.kv_source = KVR_NONE;
  }
  return has_answer ? std::optional(decision) : std::nullopt;
}

bool Plugin::filter(const Asking& asking, kvr_filtering& filtering) {
  const std::uint8_t* keep = filtering.keep;
  return call("filter", asking.tenant, asking.now, [&] {
    return calls_.filter(self_, &asking.candidates, asking.context, &filtering) == KVR_OK &&
           accept(flaw_of(filtering, keep));
  });
}

bool Plugin::score(const Asking& asking, const kvr_scoring& scoring) {
  kvr_scoring given = scoring;
  return call("score", asking.tenant, asking.now, [&] {
    return calls_.score(self_, &asking.candidates, asking.context, &given) == KVR_OK &&
           accept(flaw_of(given, {scoring.delay_s, asking.candidates.worker_count}));
  });
}

void Plugin::placed(const Asking& asking, const kvr_placement& placement) {
  notify("placed", asking.tenant, asking.now, calls_.placed, &asking.candidates, asking.context, &placement);
}

void Plugin::first_token(const kvr_progress& progress, std::string_view tenant, Time now) {
  notify("first_token", tenant, now, calls_.first_token, &progress);
}

void Plugin::done(const kvr_progress& progress, std::string_view tenant, Time now) {
  notify("done", tenant, now, calls_.done, &progress);
}

void Plugin::node_joined(std::uint32_t kind, const kvr_node& node) {
  notify("node_joined", "", now_, calls_.node_joined, kind, &node);
}

void Plugin::node_left(std::uint32_t kind, const kvr_node& node) {
  notify("node_left", "", now_, calls_.node_left, kind, &node);
}

// Looking at a plugin must not put it in quarantine.
std::string Plugin::debug_json() {
  if (calls_.debug_json == nullptr) return "";
  return rehearse([this] {
    std::string json;
    const kvr_writer out = writer_to(json);
    notify("debug_json", "", now_, calls_.debug_json, &out);
    return json.empty() ? last_fault_ : json;
  });
}

}  // namespace kvroute
