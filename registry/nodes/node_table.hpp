#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Nodes of one kind, by handle, by id and in the order in which they joined. A node keeps its address while it stays.
template <class Node>
class NodeTable {
 public:
  // `id` must be free.
  Node& add(const std::string& id) {
    if (free_.empty()) {
      free_.push_back({static_cast<std::uint32_t>(slots_.size()), 0});
      slots_.emplace_back();
    }
    const Handle<Node> handle{free_.back().slot, free_.back().generation + 1};
    free_.pop_back();
    slots_[handle.slot] = std::make_unique<Node>();
    Node& node = *slots_[handle.slot];
    node.handle = handle;
    by_id_.emplace(id, &node);
    order_.push_back(&node);
    return node;
  }

  void remove(Node& node) {
    by_id_.erase(node.spec->id);
    std::erase(order_, &node);
    free_.push_back(node.handle);
    slots_[node.handle.slot].reset();
  }

  Node* at(std::size_t slot) const { return slot < slots_.size() ? slots_[slot].get() : nullptr; }

  Node* find(Handle<Node> handle) const {
    Node* node = at(handle.slot);
    return node != nullptr && node->handle == handle ? node : nullptr;
  }

  Node* find(std::string_view id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : found->second;
  }

  const std::vector<Node*>& all() const { return order_; }

 private:
  std::vector<std::unique_ptr<Node>> slots_;
  std::vector<Handle<Node>> free_;
  std::map<std::string, Node*, std::less<>> by_id_;
  std::vector<Node*> order_;
};

}  // namespace kvroute
