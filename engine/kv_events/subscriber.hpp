#pragma once

#include <map>

#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

// Listens to the KV events of workers, and tells the router what becomes of their caches. Its loop should do nothing
// else, so that a flood of events delays only other events. The loop must stop before this is destroyed.
class Subscriber {
 public:
  // When all caches together have more than `max_blocks`, those that have more than their share are forgotten.
  Subscriber(Dispatcher& dispatcher, io::Loop& loop, std::size_t max_blocks);
  ~Subscriber();

  // Until the worker leaves, or this is called for it again. Thread: any.
  void follow(WorkerHandle worker, std::optional<EventSource> source, std::optional<std::uint32_t> rank);

 private:
  struct Shared;
  class Subscription;

  io::Task<> run(std::shared_ptr<Subscription> subscription, std::uint64_t key);

  std::unique_ptr<Shared> shared_;
  std::map<std::uint64_t, std::shared_ptr<Subscription>> subscriptions_;  // By handle.
};

}  // namespace kvroute
