#pragma once

#include <set>

#include "engine/dispatch/dispatcher.hpp"
#include "engine/dispatch/node_tasks.hpp"
#include "engine/knowledge/vector_sync.hpp"

namespace kvroute {

struct RefreshStatus {
  std::string error;             // Of the last refresh; empty if it worked.
  double tried_at = 0;           // Unix seconds; 0 if never.
  double published_at = 0;       // When it last gave an index.
  std::size_t skipped = 0;       // Items of that index's snapshot.
  std::set<std::string> sample;  // Its first ten ids.
};

// Keeps each KDN's index fresh. Every KDN has a task of its own, so one that hangs or fails delays no other; it keeps
// its last good index, marked stale. For the loop of `client` alone.
class Refresher {
 public:
  static constexpr std::size_t kSampleSize = 10;

  // `vectors` is null if there is no retrieval.
  Refresher(Dispatcher& router, http::Client& client, io::BulkWork& bulk, const KnowledgeConfig& config,
            VectorSync* vectors)
      : router_(router), client_(client), bulk_(bulk), config_(config), vectors_(vectors) {}

  // Refreshes now and then at every interval. A KDN that is watched already is refreshed now only if `again`.
  void watch(KdnHandle handle, bool again = false);
  void forget(KdnHandle handle) { tasks_.forget(handle); }
  // Whether each watched KDN has been tried once.
  bool settled() const { return tasks_.all_tried(); }

  // Ends when each of the KDNs has been through a refresh that began after this call, or after twelve time-outs.
  io::Task<std::vector<RefreshStatus>> refresh_now(std::vector<KdnHandle> handles);
  RefreshStatus status(KdnHandle handle) const;

 private:
  using Waiters = std::vector<std::shared_ptr<io::Signal>>;
  struct State {
    RefreshStatus status;
    Time due;
    Duration retry{};
    Waiters waiters;
    VectorSync::Fetched fetched;
  };
  using Tasks = NodeTasks<Kdn, State>;
  struct Draft;

  io::Task<> keep_fresh(KdnHandle handle, Tasks::Shared task);
  io::Task<> refresh(const Kdn& kdn, Tasks::Task& task);
  io::Task<> download(const Kdn& kdn, Draft& draft, io::Cancel& cancel);
  void add_page(const std::string& body, Draft& draft) const;
  void publish(const Kdn& kdn, Draft& draft, RefreshStatus& status);
  io::Task<> check_text_route(const Kdn& kdn, io::Cancel& cancel);

  Dispatcher& router_;
  http::Client& client_;
  io::BulkWork& bulk_;
  const KnowledgeConfig& config_;
  VectorSync* vectors_;
  Tasks tasks_;
};

}  // namespace kvroute
