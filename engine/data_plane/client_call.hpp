#pragma once

#include "engine/http/server.hpp"
#include "engine/knowledge/kv_loader.hpp"
#include "engine/knowledge/retriever.hpp"
#include "engine/knowledge/text_source.hpp"
#include "engine/request/scan.hpp"

namespace kvroute {

// What every request uses.
struct DataServices {
  const Config& config;
  SharedRouter& router;
  TextSource& texts;
  KvLoader& kv;
  Retriever& retriever;
  io::WorkPool& pool;
  Counters& counters;
};

// One scanned request of a client.
struct ClientCall {
  const DataServices& services;
  http::Client& client;
  http::Exchange& exchange;
  Endpoint endpoint;
  Scan scan;
  std::string request_id;
  std::uint64_t serial;
};

}  // namespace kvroute
