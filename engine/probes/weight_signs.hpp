// Asks an engine whether its weights have changed, and whether it is paused, as it is for that.
#pragma once

#include "engine/dispatch/dispatcher.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/probes/capability_probe.hpp"

namespace kvroute {

// For a call that a client's request waits for.
inline constexpr std::chrono::seconds kSignTimeout(1);

// Calls a worker with its key and its rank. A call with a body may take two minutes, since it waits for the engine.
AskEngine asker_of(http::Client& client, const WorkerSpec& worker, Duration timeout, io::Cancel& cancel);

// Tries `known_route`, or else all that the engine may have. Nothing if it has not answered.
io::Task<std::optional<VersionPage>> read_version_page(const AskEngine& ask, Engine engine,
                                                       std::string_view known_route);

// Asks a worker that is known to have a version page, and tells the router. Returns whether that has ended its epoch.
io::Task<bool> check_weight_signs(Dispatcher& dispatcher, http::Client& client, WorkerHandle handle,
                                  io::Cancel& cancel);

// Asks the leg's worker for the label of its weights, and tells the router. Empty if it has not answered.
io::Task<std::string> ask_for_version(Dispatcher& dispatcher, http::Client& client, const Leg& leg, io::Cancel& cancel);

// Nothing if it has not answered.
io::Task<std::optional<bool>> is_paused(const AskEngine& ask, const EngineKind& kind);
// Whether a worker is paused, and has aborted more than `aborts_before` requests.
io::Task<bool> has_paused_and_aborted(http::Client& client, const WorkerSpec& worker, std::string_view version_route,
                                      std::optional<double> aborts_before, io::Cancel& cancel);

}  // namespace kvroute
