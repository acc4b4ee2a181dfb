#include "engine/plugin_host/library.hpp"

#include <dlfcn.h>

#include <fmt/core.h>

#include <unistd.h>

#include <boost/dll/shared_library.hpp>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/plugin_host/crash_report.hpp"
#include "engine/plugin_host/text_writer.hpp"
#include "kvroute/interpreter.h"

namespace kvroute {
namespace {

constexpr std::uint32_t kMaxParameters = 256;

// One plugin may be mapped where another has just been. The loader orders that with a lock of its own, which
// ThreadSanitizer cannot see.
std::mutex loading;

// Reads a struct that may be shorter or longer than ours.
template <class Struct>
Struct padded(const Struct* theirs) {
  Struct ours{};
  std::memcpy(&ours, theirs, std::min<std::size_t>(theirs->struct_size, sizeof ours));
  return ours;
}

}  // namespace

struct Library::Image {
  explicit Image(PluginFile copy) : file(std::move(copy)) {}

  PluginFile file;
  std::string name =
      is_script(file.path()) ? install_prefix() + "/lib/kvroute/interpreters/lua.so" : file.path_in_memory();
  boost::dll::shared_library library;
  const kvr_interpreter* interpreter = nullptr;
  const kvr_strategy* descriptor = nullptr;

  void load() {
    const std::scoped_lock lock(loading);
    try {
      library.load(name, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local);
    } catch (const std::system_error& error) {
      // Boost wraps the loader's own words in "(dlerror: ...)", and adds an error code that means nothing.
      std::string text = error.what();
      if (const auto start = text.find("dlerror: "); start != std::string::npos) {
        text = text.substr(start + 9, text.rfind(')') - start - 9);
      }
      if (text.starts_with(file.path_in_memory())) text.erase(0, name.size() + 2);
      throw InputError("cannot load it: " + text);
    }
  }

  template <class Entry>
  auto* enter(const char* symbol) {
    if (!library.has(symbol)) throw InputError(fmt::format("it does not export the symbol {}", symbol));
    const auto* table = library.get<Entry>(symbol)(KVR_ABI_MAJOR, KVR_ABI_MINOR);
    if (table == nullptr)
      throw InputError(fmt::format("it refuses this host's ABI version {}.{}", KVR_ABI_MAJOR, KVR_ABI_MINOR));
    return table;
  }

  void open() {
    load();
    if (!is_script(file.path())) {
      descriptor = enter<kvr_strategy_entry_fn>("kvr_strategy_entry");
      return;
    }
    interpreter = enter<kvr_interpreter_entry_fn>("kvr_interpreter_entry");
    const std::string file_name = std::filesystem::path(file.path()).filename();
    const std::string source = read_file(file.path_in_memory(), SIZE_MAX);
    std::string reason;
    const kvr_writer error = writer_to(reason);
    descriptor = interpreter->open(kvr_text(file_name.c_str()), {source.data(), source.size()}, &error);
    if (descriptor == nullptr) throw InputError(printable(reason, 1024));
  }

  ~Image() {
    if (interpreter != nullptr && descriptor != nullptr) interpreter->close(descriptor);
    const std::scoped_lock lock(loading);
    library.unload();
    // The loader knows a library by its name. While one stays mapped, that name must not go to another file.
    if (void* still_mapped = dlopen(file.path_in_memory().c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      dlclose(still_mapped);
      file.abandon();
    }
  }
};

Library::Library(PluginFile file) : image_(std::make_unique<Image>(std::move(file))) {
  const InsidePlugin inside(image_->file.path(), "its entry");
  try {
    image_->open();
    read_descriptor();
  } catch (const InputError& error) {
    // A script's own errors begin with its name and the line.
    const std::filesystem::path path = image_->file.path();
    const std::string_view reason = error.what();
    const std::string name = path.filename();
    if (reason.starts_with(name + ':'))
      throw InputError(fmt::format("{}{}", path.string(), reason.substr(name.size())));
    throw InputError(fmt::format("{}: {}", path.string(), reason));
  }
}

const PluginFile& Library::file() const { return image_->file; }

const kvr_strategy* Library::own_descriptor() const { return image_->descriptor; }

Library::~Library() = default;

void Library::read_descriptor() {
  descriptor_ = padded(image_->descriptor);
  if (descriptor_.abi_major != KVR_ABI_MAJOR || descriptor_.abi_minor > KVR_ABI_MINOR) {
    throw InputError(
        fmt::format("it was built for ABI version {}.{}, and this host has {}.{}; rebuild it with this "
                    "host's headers",
                    descriptor_.abi_major, descriptor_.abi_minor, KVR_ABI_MAJOR, KVR_ABI_MINOR));
  }
  if (descriptor_.create == nullptr || descriptor_.destroy == nullptr || (!is_strategy() && !is_stage())) {
    throw InputError("its descriptor lacks create, destroy or select, or its struct_size is too small");
  }
  if (is_stage() && descriptor_.abi_minor == 0)
    throw InputError("a stage needs ABI 1.1; put #define KVR_NEEDS_MINOR 1u ahead of the header");
  if (descriptor_.param_count > kMaxParameters) throw InputError("it declares more than 256 parameters");
  for (std::uint32_t i = 0; i < descriptor_.param_count; ++i) {
    const kvr_param* declared = descriptor_.params != nullptr ? descriptor_.params[i] : nullptr;
    const kvr_param parameter = declared != nullptr ? padded(declared) : kvr_param{};
    if (parameter.name == nullptr || parameter.type > KVR_PARAM_LIST) {
      throw InputError(fmt::format("its parameter {} has no name, or an unknown type", i));
    }
    parameters_.push_back(parameter);
  }
}

}  // namespace kvroute
