#pragma once

#include <cstdint>
#include <string>

#include "base/descriptor.hpp"

namespace kvroute {

// Whether the name ends in .lua, in any letter case.
bool is_script(const std::string& path);

// A sealed copy of a plugin in anonymous memory. Whatever happens to the original afterwards, what is tried is what
// is loaded. It needs no writable folder and leaves nothing behind.
class PluginFile {
 public:
  // Throws InputError, naming the file, unless it is a script or a whole shared object.
  static PluginFile read(const std::string& path);
  // A copy that the parent process has made.
  static PluginFile inherited(int descriptor, std::string path) { return {Descriptor(descriptor), std::move(path), 0}; }

  const std::string& path() const { return path_; }
  std::uint64_t digest() const { return digest_; }
  int descriptor() const { return copy_.get(); }
  // The copy's own.
  std::string path_in_memory() const;
  // Leaves the descriptor open for as long as the process lives.
  void abandon() { copy_.release(); }

 private:
  PluginFile(Descriptor copy, std::string path, std::uint64_t digest)
      : copy_(std::move(copy)), path_(std::move(path)), digest_(digest) {}

  Descriptor copy_;
  std::string path_;
  std::uint64_t digest_;
};

}  // namespace kvroute
