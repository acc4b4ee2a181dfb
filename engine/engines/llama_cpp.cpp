#include "engine/engines/engine_kind.hpp"

namespace kvroute {

EngineKind llama_cpp_kind() {
  return {.engine = Engine::llama_cpp,
          .name = "llama.cpp",
          .owner = "llamacpp",
          .metrics_prefix = "llamacpp:",
          .read_metrics =
              [](const MetricsPage& page, EngineMetrics& metrics) {
                metrics.running = as_count(page.sum("requests_processing").value);
                metrics.waiting = as_count(page.sum("requests_deferred").value);
              },
          .has_slots = true,
          .ends_reply_at_context = true,
          .counts_one_reply = true,
          .continues_text_in = {{Api::messages}}};
}

}  // namespace kvroute
