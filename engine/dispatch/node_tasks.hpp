#pragma once

#include <map>

#include "engine/io/periodic.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

enum class When { as_due, now };

// Whatever does background work for each node of one kind. Thread: the control loop.
template <class Node>
class NodeWatcher {
 public:
  virtual ~NodeWatcher() = default;
  // Work on a new node starts at once. For one that is watched already, `when` says whether to hurry.
  virtual void watch(Handle<Node> handle, When when) = 0;
  virtual void forget(Handle<Node> handle) = 0;
  // Whether each watched node has been tried once.
  virtual bool has_tried_all() const = 0;
};

// A watcher with a periodic task for each node, so that a node that hangs delays no other.
template <class Node, class State>
class NodeTasks : public NodeWatcher<Node> {
 public:
  void watch(Handle<Node> handle, When when) override {
    std::shared_ptr<Task>& task = tasks_[{handle.slot, handle.generation}];
    if (!task) {
      task = std::make_shared<Task>(loop_, handle);
      task->periodic.start(name_, [this, shared = task] { return step(*shared); });
    } else if (when == When::now) {
      task->hurry();
      task->periodic.wake();
    }
  }

  void forget(Handle<Node> handle) override {
    const auto entry = tasks_.extract({handle.slot, handle.generation});
    if (!entry.empty()) entry.mapped()->periodic.stop();
  }

  bool has_tried_all() const override {
    return std::ranges::all_of(tasks_, [](const auto& entry) { return entry.second->periodic.has_run(); });
  }

 protected:
  struct Task : State {
    Task(io::Loop& loop, Handle<Node> node) : handle(node), periodic(loop) {}
    Handle<Node> handle;
    io::Periodic periodic;
  };

  NodeTasks(io::Loop& loop, std::string name) : loop_(loop), name_(std::move(name)) {}

  // Returns when the next step is due.
  virtual io::Task<Time> step(Task& task) = 0;

  // Null if the node is not watched.
  std::shared_ptr<Task> find(Handle<Node> handle) const {
    const auto found = tasks_.find({handle.slot, handle.generation});
    return found == tasks_.end() ? nullptr : found->second;
  }

 private:
  io::Loop& loop_;
  std::string name_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::shared_ptr<Task>> tasks_;
};

}  // namespace kvroute
