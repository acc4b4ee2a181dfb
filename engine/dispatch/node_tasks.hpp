#pragma once

#include <map>

#include "engine/io/loop.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

// The state of one background task per node, on one loop. The task shares its State, which so outlives forget().
template <class Node, class State>
class NodeTasks {
 public:
  struct Task : State {
    explicit Task(io::Loop& loop) : wake(loop) {}

    io::Signal wake;    // Cuts its pause short.
    io::Cancel cancel;  // Requested once it is forgotten.
    bool tried = false;
  };
  using Shared = std::shared_ptr<Task>;

  // Returns the state for a task that the caller must start, or null if the node has one. That one is woken if `now`.
  Shared add(io::Loop& loop, Handle<Node> handle, bool now) {
    Shared& task = tasks_[{handle.slot, handle.generation}];
    if (!task) return task = std::make_shared<Task>(loop);
    if (now) task->wake.notify();
    return nullptr;
  }

  void forget(Handle<Node> handle) {
    const auto entry = tasks_.extract({handle.slot, handle.generation});
    if (entry.empty()) return;
    entry.mapped()->cancel.request();
    entry.mapped()->wake.notify();
  }

  Shared find(Handle<Node> handle) const {
    const auto found = tasks_.find({handle.slot, handle.generation});
    return found == tasks_.end() ? nullptr : found->second;
  }

  bool all_tried() const {
    return std::ranges::all_of(tasks_, [](const auto& entry) { return entry.second->tried; });
  }

 private:
  std::map<std::pair<std::uint32_t, std::uint32_t>, Shared> tasks_;
};

}  // namespace kvroute
