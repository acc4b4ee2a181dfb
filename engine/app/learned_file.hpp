#pragma once

#include <nlohmann/json.hpp>

#include "engine/app/periodic_file.hpp"
#include "engine/dispatch/dispatcher.hpp"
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
  PeriodicFile& file() { return file_; }

 private:
  void read();
  std::uint64_t activity();
  std::string content();

  std::uint32_t block_bytes_;
  Dispatcher& dispatcher_;
  Json workers_;  // As read, as is the next.
  Batch index_;
  PeriodicFile file_;
};

}  // namespace kvroute
