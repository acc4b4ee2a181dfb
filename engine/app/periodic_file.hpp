#pragma once

#include "engine/io/periodic.hpp"
#include "engine/io/threads.hpp"

namespace kvroute {

// Keeps a file up to date from a thread of its own: once a second while it is small, and less often once it is large.
class PeriodicFile {
 public:
  struct Source {
    std::function<std::uint64_t()> revision;  // Another one means other content.
    std::function<std::string()> content;
    std::string loss;             // What a restart would lose without the file.
    std::size_t spare_bytes = 0;  // That it leaves free on the disk, for files that matter more.
  };

  // With an empty path it does nothing.
  PeriodicFile(std::string path, Source source, io::Loop& loop)
      : path_(std::move(path)), source_(std::move(source)), loop_(loop) {}

  const std::string& path() const { return path_; }
  void keep_saving();
  // For when the loop has stopped.
  void save_last();
  bool is_failing() const { return is_failing_; }

 private:
  // Returns the file's size, or 0 if there was nothing new to write.
  std::size_t save();
  io::Task<Time> save_on_writer();

  const std::string path_;
  const Source source_;
  io::Loop& loop_;
  std::optional<std::uint64_t> saved_;  // A revision. Set once it is keeping the file.
  std::atomic<bool> is_failing_ = false;
  io::WorkPool writer_{1, io::WorkPool::Priority::normal};
  io::Periodic saver_{loop_};
};

}  // namespace kvroute
