#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "engine/knowledge/vector_store.hpp"

namespace kvroute {

// Finds the knowledge that is nearest to a question. Thread-safe.
class Retriever {
 public:
  Retriever(Dispatcher& dispatcher, const VectorStore& store, io::WorkPool& pool, const KnowledgeConfig& config,
            Counters& counters)
      : dispatcher_(dispatcher), store_(store), pool_(pool), config_(config), counters_(counters) {}

  // Adds the hits in its tenant's KDNs to the request's knowledge. A failure adds nothing, and is counted and logged.
  io::Task<Retrieval> retrieve(http::Client& client, std::string_view question, Request& request, io::Cancel& cancel);

 private:
  struct Found {
    Retrieval outcome;
    std::string detail;
    std::vector<VectorStore::Hit> hits;
  };

  io::Task<Found> find(http::Client& client, std::string_view question, std::string_view tenant, io::Cancel& cancel);
  Found search(const std::string& embedder_reply, std::string_view tenant) const;

  Dispatcher& dispatcher_;
  const VectorStore& store_;
  io::WorkPool& pool_;
  const KnowledgeConfig& config_;
  Counters& counters_;
};

}  // namespace kvroute
