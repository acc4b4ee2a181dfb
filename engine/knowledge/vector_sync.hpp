#pragma once

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "engine/knowledge/vector_store.hpp"

namespace kvroute {

// Keeps the vector store in step with the KDNs' indexes, fetching only what changed. For the loop of `client` alone.
class VectorSync {
 public:
  // The stamp that each item of one KDN had when its vector came. An item is entered only then, so one whose fetch
  // failed is asked for again.
  using Fetched = std::unordered_map<KnowledgeKey, std::uint32_t, KnowledgeKey::Hash>;

  // `writer` has one thread, the only one that changes `store`.
  VectorSync(VectorStore& store, http::Client& client, io::WorkPool& writer, Duration timeout)
      : store_(store), client_(client), writer_(writer), timeout_(timeout) {}

  static bool is_due(const Fetched& fetched, const KnowledgeItem& item);
  // Drops the vectors of what `index` no longer has.
  io::Task<> drop_missing(KdnHandle kdn, const KnowledgeIndex& index, Fetched& fetched);
  // Throws KdnError after it has fetched what it could.
  io::Task<> fetch(const Kdn& kdn, const KnowledgeIndex& index, std::span<const std::string> due, Fetched& fetched,
                   io::Cancel& cancel);

 private:
  void store_batch(const std::string& body, KdnHandle kdn, const KnowledgeIndex& index, Fetched& fetched);

  VectorStore& store_;
  http::Client& client_;
  io::WorkPool& writer_;
  Duration timeout_;
};

}  // namespace kvroute
