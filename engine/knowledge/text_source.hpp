#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "engine/knowledge/text_cache.hpp"

namespace kvroute {

// The texts of a request's knowledge, as far as they could be had.
struct KnowledgeTexts {
  struct Item {
    TextCache::Text text;  // Null if missing.
    bool kv_ready = false;
  };

  KnowledgePlan plan;       // Of the KDN that they came from.
  std::vector<Item> items;  // One per id of the request.
  std::string failure;      // Why that KDN gave nothing, if so.

  std::size_t missing() const;
  std::size_t bytes() const;
  // Whether any text is here whose KV the gate has allowed.
  bool reuses() const;
  // The texts joined by line feeds, KV-ready ones first, and of those the ones that the worker may reuse.
  // Stored KV matches only this exact layout.
  std::string context() const;
};

// Gets knowledge text through a cache that all threads share.
class TextSource {
 public:
  TextSource(Dispatcher& dispatcher, io::WorkPool& pool, const KnowledgeConfig& config, std::size_t max_reply_bytes);

  // From the planned KDN, or from the next best if that one fails or has lost a text. A KDN that has stopped
  // answering is not called, so it delays no more requests; the refresher finds out when it is back.
  io::Task<KnowledgeTexts> fetch(http::Client& client, const Request& request, KnowledgePlan plan, io::Cancel& cancel);

 private:
  io::Task<KnowledgeTexts> fetch_from(http::Client& client, const Request& request, KnowledgePlan plan,
                                      io::Cancel& cancel);
  std::vector<std::string> fill_from_cache(const Request& request, KnowledgeTexts& texts);
  void fill_from_reply(const std::string& body, const Request& request, KnowledgeTexts& texts);

  Dispatcher& dispatcher_;
  io::WorkPool& pool_;
  Duration timeout_;
  std::size_t max_reply_bytes_;
  TextCache cache_;
};

}  // namespace kvroute
