#pragma once

#include "base/descriptor.hpp"
#include "engine/io/threads.hpp"
#include "engine/membership/orders.hpp"
#include "engine/membership/registrations.hpp"

namespace kvroute {

// Keeps in a file the operators' orders, and the registrations, since CacheRoute's nodes never register twice. With an
// empty path it does nothing. Thread: the control loop.
class StateFile {
 public:
  // Locks and reads the file. Throws InputError, leaving it as it is, if it is not one of ours or could never be
  // replaced, and std::runtime_error if another router has it.
  StateFile(std::string path, Registrations& registrations, Orders& orders, io::Loop& loop, io::WorkPool& pool);

  // Registers the nodes that were read, expired until each node's next heartbeat, and carries out the orders.
  void restore();
  // Ends when every change so far is on the disk. Changes that come together share a write.
  io::Task<> commit();
  // Why the last write has failed; empty if it has not.
  const std::string& problem() const { return problem_; }

 private:
  std::uint64_t revision() const { return registrations_.revision() + orders_.revision(); }
  std::string text() const;

  void lock();
  void note_failure(const std::exception& error);

  std::string path_;
  Descriptor lock_;
  Registrations& registrations_;
  Orders& orders_;
  io::Loop& loop_;
  io::WorkPool& pool_;
  std::vector<Registration> read_nodes_;
  Json read_orders_;
  std::uint64_t written_ = 0;  // A revision.
  bool writing_ = false;
  std::string problem_;
  std::vector<io::Signal*> waiters_;
};

}  // namespace kvroute
