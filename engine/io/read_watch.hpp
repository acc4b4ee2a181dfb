#pragma once

#include "engine/io/loop.hpp"

namespace kvroute::io {

// Tells a signal when a descriptor that some library owns can be read. Thread: the loop's.
class ReadWatch {
 public:
  // The descriptor and the signal must outlast it.
  ReadWatch(Loop& loop, int descriptor, Signal& signal);
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch();

  // Asks for one notice.
  void arm();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace kvroute::io
