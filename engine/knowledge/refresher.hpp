#pragma once

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "engine/runtime/node_tasks.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// Keeps each KDN's index fresh. Every KDN has a task of its own, so one that hangs or fails delays no other; it keeps
// its last good index, marked stale. For the loop of `client` alone.
class Refresher {
 public:
  Refresher(SharedRouter& router, http::Client& client, io::WorkPool& pool, const KnowledgeConfig& config)
      : router_(router), client_(client), pool_(pool), config_(config) {}

  // Refreshes now and then at every interval. A KDN that is watched already is refreshed now only if `again`.
  void watch(KdnHandle handle, bool again = false);
  void forget(KdnHandle handle) { tasks_.forget(handle); }
  // Whether each watched KDN has been tried once.
  bool settled() const { return tasks_.all_tried(); }

 private:
  struct State {
    std::string error;  // Of the last refresh.
    Time due;
    Duration retry{};
  };
  using Tasks = NodeTasks<Kdn, State>;
  struct Draft;

  io::Task<> keep_fresh(KdnHandle handle, Tasks::Shared task);
  io::Task<> refresh(const Kdn& kdn, Tasks::Task& task);
  io::Task<> download(const Kdn& kdn, Draft& draft, io::Cancel& cancel);
  void add_page(const std::string& body, Draft& draft) const;
  io::Task<> check_text_route(const Kdn& kdn, io::Cancel& cancel);

  SharedRouter& router_;
  http::Client& client_;
  io::WorkPool& pool_;
  const KnowledgeConfig& config_;
  Tasks tasks_;
};

}  // namespace kvroute
