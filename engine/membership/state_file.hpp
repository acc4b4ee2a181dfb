#pragma once

#include "engine/io/threads.hpp"
#include "engine/membership/registrations.hpp"

namespace kvroute {

// Keeps the registrations in a file, since CacheRoute's nodes never register twice. With an empty path it
// does nothing. Thread: the control loop.
class StateFile {
 public:
  // Reads the file. Throws InputError, leaving it as it is, if it is not one of ours or cannot be replaced.
  StateFile(std::string path, Registrations& registrations, io::Loop& loop, io::WorkPool& pool);

  // Registers the nodes that were read, expired until each node's next heartbeat.
  void restore();
  // Ends when every change so far is on the disk. Changes that come together share a write.
  io::Task<> commit();

 private:
  std::string path_;
  Registrations& registrations_;
  io::Loop& loop_;
  io::WorkPool& pool_;
  std::vector<Registration> read_;
  std::uint64_t written_ = 0;  // A revision of the registrations.
  bool writing_ = false;
  bool failing_ = false;
  std::vector<io::Signal*> waiters_;
};

}  // namespace kvroute
