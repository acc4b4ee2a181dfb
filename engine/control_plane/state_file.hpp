#pragma once

#include "engine/control_plane/directory.hpp"

namespace kvroute {

// Keeps the directory's registrations in a file, since CacheRoute's nodes never register twice. With an empty path it
// does nothing. For the control loop alone.
class StateFile {
 public:
  // Reads the file. Throws InputError, leaving it as it is, if it is not one of ours or cannot be replaced.
  StateFile(std::string path, Directory& directory, io::Loop& loop, io::WorkPool& pool);

  // Puts what was read into the directory, expired until each node's next heartbeat.
  void restore();
  // Ends when every change so far is on the disk. Changes that come together share a write.
  io::Task<> commit();

 private:
  std::string path_;
  Directory& directory_;
  io::Loop& loop_;
  io::WorkPool& pool_;
  std::vector<Registration> read_;
  std::uint64_t written_ = 0;  // The directory's revision.
  bool writing_ = false;
  bool failing_ = false;
  std::vector<io::Signal*> waiters_;
};

}  // namespace kvroute
