#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "engine/request/request.hpp"

namespace kvroute {

// The system text and the tools with which a prompt begins.
struct Preamble {
  std::uint64_t digest = 0;
  std::uint64_t size = 0;
};

// What an engine puts in front of a request that names a `previous_response_id`: that response's prompt and reply.
struct History {
  std::uint64_t id = 0;  // A hash of the response's.
  Preamble preamble;
  std::vector<std::uint64_t> blocks;  // The whole ones of its prompt.
  std::uint64_t size = 0;             // With its reply.
  std::uint64_t opening = 0;
  double bytes_per_token = TokenSizes::kDefault;
};

// Where a request of the Responses API stands in its conversation.
struct Ancestry {
  Preamble preamble;
  bool has_parent = false;
  std::shared_ptr<const History> parent;  // Null if it has none, or if this router has not seen it.
};

// The histories of recent responses, as hashes and never as text. Thread-safe.
class ResponseHistories {
 public:
  // The oldest go first. A history takes 8 bytes for each block of its prompt.
  static constexpr std::size_t kMaxBytes = 64 << 20;

  void add(std::uint64_t id, const Prompt& prompt, const Ancestry& ancestry, const Usage& usage);
  std::shared_ptr<const History> find(std::uint64_t id) const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const History>> by_id_;
  std::deque<std::shared_ptr<const History>> oldest_first_;
  std::size_t bytes_ = 0;
};

}  // namespace kvroute
