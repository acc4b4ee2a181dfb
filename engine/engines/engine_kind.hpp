// All that differs between engines. To add one, give it a value of Engine, a file like llama_cpp.cpp, and a place in
// engine_kind.cpp's table. Whatever it leaves out is as for any OpenAI-compatible server. Nothing here does I/O.
#pragma once

#include <functional>
#include <span>

#include "base/json.hpp"
#include "engine/engines/metrics_page.hpp"
#include "registry/estimates/usage.hpp"
#include "registry/nodes/engine_state.hpp"
#include "registry/nodes/models.hpp"

namespace kvroute {

// Picks a data-parallel rank.
inline constexpr std::string_view kRankHeader = "X-Data-Parallel-Rank";

// How a server was started, as far as that shows on a page of its own.
struct EngineSetup {
  CacheShape cache;
  std::string events, replay;     // The ZeroMQ endpoints of its KV events, in its own words; empty without any.
  std::string served_name;        // If it may come to list its model under another.
  bool stamps_from_body = false;  // It copies a body's session_id onto its KV events, and does nothing else with it.
};

// What a server states of the things that decide whether KV can move.
struct CapabilityPages {
  std::function<std::string_view(std::string_view route)> body;  // Empty unless the route has answered well.
  std::function<void(const char* section, const char* key, const Json& value)> text, size;
};

struct EngineKind {
  using Words = std::vector<std::string_view>;
  struct Apis {
    std::vector<Api> all;
    bool have(Api api) const { return std::ranges::find(all, api) != all.end(); }
  };
  enum class Salt { refused, unknown, heeded, needed_by_all };

  Engine engine = Engine::other;
  std::string_view name = "an unknown engine";
  std::string_view owner;  // The `owned_by` of its models.

  // What it shows of itself. Of several routes, the first that answers counts.
  std::string_view metrics_prefix;
  void (*read_metrics)(const MetricsPage&, EngineMetrics&) = nullptr;
  Words setup_routes;
  EngineSetup (*read_setup)(const Json& page, std::optional<std::uint32_t> rank) = nullptr;
  Words capability_routes;
  bool (*read_capabilities)(const CapabilityPages&) = nullptr;  // False if the pages are not this engine's.
  bool health_generates = false;                                // Its health check waits for the engine's next step.

  // How it is trained.
  Words version_routes;  // They have `weight_version`.
  bool has_them_only_to_train = false;
  bool labels_replies = false;  // Some have the version themselves.
  std::string_view pause_route;
  bool (*says_paused)(unsigned status, const Json& page) = nullptr;
  Apis hides_aborts_in;  // It words an abort just as it does a whole reply.
  bool leaves_aborts_unexplained = false;

  // How it reads a request.
  Words busy_words;                      // With which it turns one away for now.
  Apis hides_busy_words_in;              // There its 503 means the same.
  bool has_slots = false;                // Each holds one conversation, and has a cache and a stream of its own.
  bool loads_unlisted_adapters = false;  // It answers 404 to a name that it cannot load.
  bool names_adapters_by_base = false;   // As base:adapter.
  Salt salt = Salt::refused;             // What it makes of `cache_salt`, except in `lacks_salt_in`.
  Apis lacks_salt_in;
  bool renders_billing_block = false;   // Claude Code's, which changes with every request.
  bool ends_reply_at_context = false;   // Others refuse a limit that may not fit.
  std::uint32_t completion_tokens = 0;  // The limit of a completion that states none, if that is a small one.
  bool has_running_usage = false;
  bool counts_one_reply = false;  // Of several, on OpenAI's routes.
  bool continues_by_ids = false;
  Apis continues_text_in;  // Beside Chat and Completions.
};

const EngineKind& engine_kind(Engine engine);
std::span<const EngineKind* const> known_engines();
// An unknown one, if none has that route.
const EngineKind& engine_with_version_route(std::string_view route);

// Of one data-parallel rank, or over all. Nothing if the text has no metrics of a known engine.
std::optional<EngineMetrics> read_engine_metrics(std::string_view text, std::optional<std::uint32_t> rank = {});
// Whether an error's message says that the engine is full or paused. A proxy may hide which engine it is.
bool says_busy(std::string_view message);
// Whether it refuses this data-parallel rank, as vLLM's Python front end does on a node that has only the later ones.
bool says_no_such_rank(std::string_view message, std::uint32_t rank);

// For engine_kind.cpp.
EngineKind vllm_kind();
EngineKind sglang_kind();
EngineKind llama_cpp_kind();

}  // namespace kvroute
