#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace kvroute {

// How the retrieval for one request ended.
enum class Retrieval { ok, no_match, no_embedder, no_question, no_vectors, embedder_failed, wrong_dimension };
inline constexpr std::array<std::string_view, 7> kRetrievalNames = {
    "ok", "no_match", "no_embedder", "no_question", "no_vectors", "embedder_failed", "wrong_dimension"};
inline std::string_view name_of(Retrieval outcome) { return kRetrievalNames.at(static_cast<std::size_t>(outcome)); }

// What happened outside the routing core, since start-up.
struct Counters {
  std::atomic<std::uint64_t> requests = 0;                  // With a body that could be scanned.
  std::array<std::atomic<std::uint64_t>, 600> responses{};  // By status; 499 for a client that left before one.
  std::atomic<std::uint64_t> retries = 0;
  std::atomic<std::uint64_t> retries_over_budget = 0;
  std::atomic<std::uint64_t> resumes = 0;
  std::atomic<std::uint64_t> resumes_failed = 0;
  std::atomic<std::uint64_t> resumes_over_limit = 0;
  std::atomic<std::size_t> resume_bytes = 0;
  std::atomic<std::uint64_t> reloads = 0;
  std::atomic<std::uint64_t> reloads_failed = 0;
  std::atomic<std::uint64_t> records_dropped = 0;
  std::atomic<std::uint64_t> traces_sent = 0;  // Of one request each, as is the next.
  std::atomic<std::uint64_t> traces_dropped = 0;
  std::atomic<std::uint64_t> discovery_failures = 0;
  std::atomic<std::uint64_t> peers = 0;  // Other routers that it hears now.
  std::atomic<std::uint64_t> etcd_up = 0;
  std::atomic<std::uint64_t> kv_loads = 0;
  std::atomic<std::uint64_t> kv_loads_failed = 0;
  std::array<std::atomic<std::uint64_t>, kRetrievalNames.size()> retrievals{};
};

}  // namespace kvroute
