// The bodies that a KDN takes and sends. No message quotes a reply, so the index cannot reach a log.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>

#include "engine/http/client.hpp"
#include "registry/knowledge/knowledge_index.hpp"

namespace kvroute {

inline constexpr std::string_view kSnapshotRoute = "/knowledge/snapshot";
inline constexpr std::string_view kTextRoute = "/knowledge/search/text";

// Completes "the KDN ...".
class KdnError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Posts `body` to one of a KDN's routes.
io::Task<http::Fetched> call_kdn(http::Client& client, const Url& kdn, std::string_view route, std::string body,
                                 Duration timeout, io::Cancel& cancel, std::size_t max_reply_bytes = 512 << 20);

std::string snapshot_request(std::size_t limit, std::size_t offset);

struct SnapshotItem {
  const KnowledgeId& id;
  KnowledgeItem item;
  std::string_view fingerprint;  // Under which its KV was made, if it says.
};

struct SnapshotPage {
  std::size_t count = 0;    // Skipped ones included.
  std::size_t skipped = 0;  // Without a usable id, or with a field of the wrong type.
  bool last = false;
};

// Passes each good item to `take`. Throws KdnError.
SnapshotPage read_snapshot_page(const std::string& body, std::size_t limit,
                                const std::function<void(const SnapshotItem&)>& take);

std::string text_request(std::span<const std::string> ids, std::span<const std::string_view> fields);

struct FetchedText {
  KnowledgeId id;
  std::string content;  // Trimmed.
  bool kv_ready = false;
};

// Throws KdnError.
std::vector<FetchedText> read_texts(const std::string& body);

struct FetchedVector {
  KnowledgeId id;
  std::vector<float> values;  // Empty if it has none, or none that agrees with its `embed_dim`.
};

// Throws KdnError.
std::vector<FetchedVector> read_embeddings(const std::string& body);

}  // namespace kvroute
