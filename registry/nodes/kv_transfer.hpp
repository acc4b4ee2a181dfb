// What is known of a worker's part in moving KV between workers.
#pragma once

#include <array>
#include <map>
#include <string>

#include "registry/estimates/link_speed.hpp"

namespace kvroute {

// The values are the ABI's KVR_ROLE_ ones.
enum class Role : std::uint32_t { both, prefill, decode };
inline constexpr std::array<std::string_view, 3> kRoleNames = {"both", "prefill", "decode"};
inline std::string_view name_of(Role role) { return kRoleNames.at(static_cast<std::size_t>(role)); }

enum class Connector : std::uint8_t { none, nixl, mooncake, sglang, p2p, llama_cpp };
inline constexpr std::array<std::string_view, 6> kConnectorNames = {"none",   "nixl", "mooncake",
                                                                    "sglang", "p2p",  "llama_cpp"};
inline std::string_view name_of(Connector each) { return kConnectorNames.at(static_cast<std::size_t>(each)); }

// The values are the ABI's KVR_TRANSFER_ ones.
enum class TransferKind : std::uint32_t {
  split,  // The source computes the prompt for the reader.
  pull,   // The reader fetches a prefix that the source has cached.
};
inline constexpr std::array<std::string_view, 2> kTransferNames = {"split", "pull"};
inline std::string_view name_of(TransferKind kind) { return kTransferNames.at(static_cast<std::size_t>(kind)); }

inline bool can_do(Connector connector, TransferKind kind) {
  if (connector == Connector::none || connector == Connector::p2p) return connector == Connector::p2p;
  return (connector == Connector::llama_cpp) == (kind == TransferKind::pull);
}

// As declared.
struct KvTransfer {
  Connector connector = Connector::none;
  std::string host;        // Where other workers reach it; empty for the host of its URL.
  std::uint16_t port = 0;  // 0 where the connector needs none.
  bool operator==(const KvTransfer&) const = default;
};

// The sources from which one worker's transfers have lately failed. Each is left alone for longer after each failure.
class FailedSources {
 public:
  void note(std::uint32_t slot, Time now) {
    auto& [failures, until] = by_slot_[slot];
    if (now < until) return;  // It was under way together with the last.
    until = now + std::chrono::seconds(2 << std::min(failures++, 7U));
  }
  void clear(std::uint32_t slot) { by_slot_.erase(slot); }
  bool is_paused(std::uint32_t slot, Time now) const {
    const auto found = by_slot_.find(slot);
    return found != by_slot_.end() && now < found->second.second;
  }

 private:
  std::map<std::uint32_t, std::pair<std::uint32_t, Time>> by_slot_;
};

struct TransferState {
  LinkSpeed link;                    // Into this worker.
  Time sends_until, receives_until;  // As predicted.
  FailedSources failed_sources;
};

}  // namespace kvroute
