#pragma once

#include <nlohmann/json.hpp>

#include "engine/dispatch/dispatcher.hpp"
#include "engine/io/periodic.hpp"
#include "engine/io/threads.hpp"
#include "engine/peers/batch.hpp"

namespace kvroute {

// Keeps the prefix index and the learned costs in a file beside the state file. All of it can be learned again, so a
// file that cannot be read costs a warning. With an empty path it does nothing. docs/operations.md gives the format.
class LearnedFile {
 public:
  LearnedFile(const std::string& state_file, std::uint32_t block_bytes, Dispatcher& dispatcher, io::Loop& loop);

  // Call these in this order, once the workers have had their first probes. What a peer sends in between is newer than
  // the file's prefixes, which then only fill the room that is left.
  void restore_estimates();
  void restore_prefixes();
  void keep_saving();

  // For when the loop has stopped.
  void save_last();

 private:
  void read();
  // Returns the file's size, or 0 if there was nothing new to write.
  std::size_t save();
  io::Task<Time> save_on_writer();

  std::string path_;
  std::uint32_t block_bytes_;
  Dispatcher& dispatcher_;
  io::Loop& loop_;
  Json workers_;  // As read, as is the next.
  Batch index_;
  std::optional<std::uint64_t> saved_activity_;  // Set once it is keeping the file.
  bool is_failing_ = false;
  io::WorkPool writer_{1, io::WorkPool::Priority::normal};
  io::Periodic saver_{loop_};
};

}  // namespace kvroute
