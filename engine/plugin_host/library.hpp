#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/plugin_host/plugin_file.hpp"
#include "kvroute/strategy.h"

namespace kvroute {

// A loaded plugin file whose descriptor has been checked. The code stays mapped for as long as this lives. A script
// gets its descriptor from the interpreter.
class Library {
 public:
  // Throws InputError.
  explicit Library(PluginFile file);
  ~Library();

  const PluginFile& file() const;
  // Padded to this host's size: the calls that an older plugin lacks are null.
  const kvr_strategy& descriptor() const { return descriptor_; }
  // As the plugin gave it.
  const kvr_strategy* own_descriptor() const;
  // It is at least one of the two.
  bool is_strategy() const { return descriptor_.select != nullptr; }
  bool is_stage() const { return descriptor_.filter != nullptr || descriptor_.score != nullptr; }
  const std::vector<kvr_param>& parameters() const { return parameters_; }

 private:
  struct Image;

  void read_descriptor();

  std::unique_ptr<Image> image_;
  kvr_strategy descriptor_{};
  std::vector<kvr_param> parameters_;
};

}  // namespace kvroute
