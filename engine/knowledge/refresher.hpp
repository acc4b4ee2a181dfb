#pragma once

#include <map>

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// Keeps each KDN's index fresh. Every KDN has a task of its own, so one that hangs or fails delays no other; it keeps
// its last good index, marked stale. For the loop of `client` alone.
class Refresher {
 public:
  Refresher(SharedRouter& router, http::Client& client, io::WorkPool& pool, KnowledgeConfig config);

  // Refreshes now, and then at every interval until the KDN leaves the registry.
  void watch(KdnHandle handle);
  // Whether each watched KDN has been tried once.
  bool settled() const { return untried_ == 0; }

 private:
  struct Draft;

  io::Task<> keep_fresh(KdnHandle handle);
  io::Task<std::string> refresh(const Kdn& kdn);
  io::Task<> download(const Kdn& kdn, Draft& draft);
  void add_page(const std::string& body, Draft& draft) const;

  SharedRouter& router_;
  http::Client& client_;
  io::WorkPool& pool_;
  KnowledgeConfig config_;
  std::size_t untried_ = 0;
};

}  // namespace kvroute
