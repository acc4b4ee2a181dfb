#pragma once

#include "engine/http/server.hpp"
#include "engine/knowledge/kv_loader.hpp"
#include "engine/knowledge/text_source.hpp"
#include "engine/request/scan.hpp"

namespace kvroute {

// What every request uses.
struct DataServices {
  const Config& config;
  SharedRouter& router;
  TextSource& texts;
  KvLoader& kv;
  io::WorkPool& pool;
};

// The way of one scanned request: decide and book, prepare the body, call the worker, relay its reply.
class Forwarding {
 public:
  Forwarding(const DataServices& services, http::Client& client, http::Exchange& exchange, Endpoint endpoint, Scan scan,
             std::string request_id);

  // Returns the error to answer with, if no worker's reply was passed on.
  io::Task<std::optional<ApiError>> run();
  // The router's response headers, as of the last attempt.
  const std::string& response_headers() const { return response_headers_; }

 private:
  struct Attempt {
    std::optional<ApiError> error;
    bool worth_retrying = false;
  };

  io::Task<Attempt> attempt(Placement& placement);
  io::Task<std::optional<ApiError>> prepare(Placement& placement);
  std::string upstream_headers(const WorkerSpec& worker) const;
  Attempt failed(const Placement& placement, io::Fault fault);

  const DataServices& services_;
  http::Client& client_;
  http::Exchange& exchange_;
  Endpoint endpoint_;
  Scan scan_;
  std::string request_id_;
  std::string response_headers_;
  std::optional<std::string> new_body_;  // If the client's own will not do.
};

}  // namespace kvroute
