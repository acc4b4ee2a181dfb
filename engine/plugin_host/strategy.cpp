#include "engine/plugin_host/strategy.hpp"

#include <bit>
#include <cmath>

#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/plugin_host/parameters.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxWrittenBytes = 16 << 20;

kvr_writer writer_to(std::string& out) {
  return {&out, [](void* sink, kvr_str text) noexcept {
            auto& string = *static_cast<std::string*>(sink);
            if (text.data != nullptr) string.append(text.data, std::min(text.size, kMaxWrittenBytes - string.size()));
          }};
}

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

Strategy::Strategy(StrategyChoice choice, std::unique_ptr<Library> library, const HostServices& services)
    : choice_(std::move(choice)),
      library_(std::move(library)),
      calls_(library_->descriptor()),
      log_(services.log),
      host_(services.queries),
      seed_(services.seed),
      watched_(services.monitor, choice_.name) {
  host_.struct_size = sizeof host_;
  host_.abi_minor = KVR_ABI_MINOR;
  host_.host_data = this;
  host_.now_s = [](const kvr_host* host) noexcept {
    return to_seconds(static_cast<Strategy*>(host->host_data)->now_.time_since_epoch());
  };
  host_.random = [](const kvr_host* host) noexcept {
    auto& self = *static_cast<Strategy*>(host->host_data);
    return mix(self.seed_, self.draws_++);
  };
  host_.log = [](const kvr_host* host, std::uint32_t level, kvr_str message) noexcept {
    const auto& self = *static_cast<Strategy*>(host->host_data);
    if (!self.log_ || message.data == nullptr) return;
    self.log_(static_cast<log::Level>(std::min(level, KVR_LOG_WARN)),
              (self.choice_.name + ": ").append(message.data, message.size));
  };

  const ParameterValues values = check_parameters(*library_, choice_.config_json);
  std::vector<kvr_str> texts;
  texts.reserve(values.texts.size());
  for (const std::string& text : values.texts) texts.push_back({text.data(), text.size()});
  const kvr_config config{.struct_size = sizeof config,
                          .json = {choice_.config_json.data(), choice_.config_json.size()},
                          .numbers = values.numbers.data(),
                          .texts = texts.data()};
  std::string reason;
  const kvr_writer error = writer_to(reason);
  try {
    if (calls_.create(&config, &host_, &error, &self_) == KVR_OK) return;
  } catch (...) {
    reason = "it threw an exception";
  }
  throw InputError("it refused to start: " + (reason.empty() ? "no reason given" : printable(reason, 1024)));
}

Strategy::~Strategy() { notify("destroy", calls_.destroy); }

template <class Function, class... Args>
void Strategy::notify(const char* call, Function* function, Args... args) noexcept {
  if (function == nullptr) return;
  watched_.enter(call);
  try {
    function(self_, args...);
  } catch (...) {
    if (std::has_single_bit(++exceptions_) && log_)
      log_(log::Level::warn, fmt::format("{}: {} threw an exception", choice_.name, call));
  }
  watched_.leave();
}

std::optional<kvr_decision> Strategy::select(const kvr_candidates& candidates, kvr_context* context, Time now) {
  now_ = now;
  kvr_decision decision = open_decision();
  watched_.enter("select");
  try {
    const bool ok = calls_.select(self_, &candidates, context, &decision) == KVR_OK;
    if (calls_.abi_minor == 0) {
      decision.flags &= ~KVR_WHOLE;
      decision.prefill_worker = decision.kv_source = KVR_NONE;
    }
    last_fault_ = ok ? flaw_of(decision, candidates, calls_.abi_minor) : "select returned an error";
  } catch (...) {
    last_fault_ = "select threw an exception";
  }
  watched_.leave();
  return last_fault_.empty() ? std::optional(decision) : std::nullopt;
}

std::optional<kvr_decision> Strategy::rehearse(const kvr_candidates& candidates, kvr_context* context, Time now) {
  const std::uint64_t draws = draws_;
  const std::optional<kvr_decision> decision = select(candidates, context, now);
  draws_ = draws;
  return decision;
}

void Strategy::placed(const kvr_candidates& candidates, kvr_context* context, const kvr_placement& placement,
                      Time now) {
  now_ = now;
  notify("placed", calls_.placed, &candidates, context, &placement);
}

void Strategy::first_token(const kvr_progress& progress, Time now) {
  now_ = now;
  notify("first_token", calls_.first_token, &progress);
}

void Strategy::done(const kvr_progress& progress, Time now) {
  now_ = now;
  notify("done", calls_.done, &progress);
}

void Strategy::node_joined(std::uint32_t kind, const kvr_node& node) {
  notify("node_joined", calls_.node_joined, kind, &node);
}
void Strategy::node_left(std::uint32_t kind, const kvr_node& node) {
  notify("node_left", calls_.node_left, kind, &node);
}

std::string Strategy::debug_json() {
  std::string json;
  const kvr_writer out = writer_to(json);
  notify("debug_json", calls_.debug_json, &out);
  return json;
}

}  // namespace kvroute
