#pragma once

#include "engine/config/live_config.hpp"
#include "engine/data_plane/retry_budget.hpp"
#include "engine/http/server.hpp"
#include "engine/knowledge/kv_loader.hpp"
#include "engine/knowledge/retriever.hpp"
#include "engine/knowledge/text_source.hpp"
#include "engine/protocol/scan.hpp"
#include "engine/telemetry/recorder.hpp"

namespace kvroute {

// What every request uses.
struct DataServices {
  const LiveConfig& config;
  Dispatcher& router;
  TextSource& texts;
  KvLoader& kv;
  Retriever& retriever;
  io::WorkPool& pool;
  Counters& counters;
  ResponseHistories& histories;
  Recorder* recorder;  // Null unless recording.
};

// What requests leave for later ones.
struct DataMemory {
  RetryBudget retries;
  RetryBudget second_opinions;  // Apart, so that clients with wrong keys cannot use up the retries.
};

// One scanned request of a client.
struct ClientCall {
  const DataServices& services;
  DataMemory& memory;
  const Config& config;  // As it was when the request came.
  http::Client& client;
  http::Exchange& exchange;
  const Route& route;
  Scan scan;
  std::string request_id;
  std::uint64_t serial;
  Time arrived;
};

}  // namespace kvroute
