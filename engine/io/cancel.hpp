#pragma once

#include <functional>

namespace kvroute::io {

// Tells whatever a task is waiting for that nobody wants the answer any more. For one loop.
class Cancel {
 public:
  // Calls `hook` if the token is cancelled during the scope's life, or was before. A hook may wake a task or close a
  // socket, and must not end a scope. A null token is never cancelled.
  class [[nodiscard]] Scope {
   public:
    Scope(Cancel* cancel, std::function<void()> hook) : cancel_(cancel), hook_(std::move(hook)) {
      if (cancel_ == nullptr) return;
      next_ = cancel_->scopes_;
      cancel_->scopes_ = this;
      if (cancel_->requested_) hook_();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (cancel_ == nullptr) return;
      Scope** link = &cancel_->scopes_;
      while (*link != this) link = &(*link)->next_;
      *link = next_;
    }

   private:
    friend class Cancel;
    Cancel* cancel_;
    std::function<void()> hook_;
    Scope* next_ = nullptr;
  };

  // A child is cancelled with its parent, which must outlive it, and can also be cancelled alone.
  explicit Cancel(Cancel* parent = nullptr) : link_to_parent_(parent, [this] { request(); }) {}

  void request() {
    requested_ = true;
    for (const Scope* scope = scopes_; scope != nullptr; scope = scope->next_) scope->hook_();
  }
  bool requested() const { return requested_; }

 private:
  bool requested_ = false;
  Scope* scopes_ = nullptr;
  Scope link_to_parent_;
};

}  // namespace kvroute::io
