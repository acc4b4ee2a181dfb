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

struct RefreshState {
  using Waiters = std::vector<std::shared_ptr<io::Signal>>;

  RefreshStatus status;
  Time due;
  bool is_hurried = false;
  Duration retry{};
  Waiters waiters;
  VectorSync::Fetched fetched;

  void hurry() { is_hurried = true; }
};

// Keeps each KDN's index fresh. A KDN that hangs or fails keeps its last good index, marked stale. Thread: the loop of
// `client`.
class Refresher final : public NodeTasks<Kdn, RefreshState> {
 public:
  static constexpr std::size_t kSampleSize = 10;

  // `vectors` is null if there is no retrieval.
  Refresher(Dispatcher& dispatcher, http::Client& client, io::BulkWork& bulk, const KnowledgeConfig& config,
            VectorSync* vectors)
      : NodeTasks(client.loop(), "a KDN's refreshes"),
        dispatcher_(dispatcher),
        client_(client),
        bulk_(bulk),
        config_(config),
        vectors_(vectors) {}

  void forget(KdnHandle handle) override;
  // Ends when each of the KDNs has been through a refresh that began after this call, or after twelve time-outs.
  io::Task<std::vector<RefreshStatus>> refresh_now(std::vector<KdnHandle> handles);
  RefreshStatus status(KdnHandle handle) const;

 private:
  struct Draft;

  io::Task<Time> step(Task& task) override;
  io::Task<> drop_vectors(std::shared_ptr<Task> task);
  io::Task<> refresh(const Kdn& kdn, Task& task);
  io::Task<> download(const Kdn& kdn, Draft& draft, io::Cancel& cancel);
  void add_page(const std::string& body, Draft& draft) const;
  void publish(const Kdn& kdn, Draft& draft, RefreshStatus& status);
  io::Task<> check_text_route(const Kdn& kdn, io::Cancel& cancel);

  Dispatcher& dispatcher_;
  http::Client& client_;
  io::BulkWork& bulk_;
  const KnowledgeConfig& config_;
  VectorSync* vectors_;
};

}  // namespace kvroute
