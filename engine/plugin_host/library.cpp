#include "engine/plugin_host/library.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/dll/shared_library.hpp>
#include <cstring>
#include <mutex>

#include "engine/base/files.hpp"
#include "engine/base/input_error.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxPluginBytes = 512 << 20;
constexpr std::uint32_t kMaxParameters = 256;
constexpr const char* kEntrySymbol = "kvr_strategy_entry";

// The loader maps whatever the headers promise, and a file that is only half written would kill us with SIGBUS.
void check_whole(const std::string& bytes) {
  Elf64_Ehdr header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG)) throw InputError("it is not a shared object");
  std::memcpy(&header, bytes.data(), sizeof header);
  const auto inside = [&](std::uint64_t offset, std::uint64_t size) {
    return offset <= bytes.size() && size <= bytes.size() - offset;
  };
  if (header.e_ident[EI_CLASS] != ELFCLASS64) throw InputError("it is not a 64-bit shared object");
  bool whole = inside(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)) &&
               inside(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t i = 0; whole && i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    std::memcpy(&segment, bytes.data() + header.e_phoff + i * sizeof segment, sizeof segment);
    whole = inside(segment.p_offset, segment.p_filesz);
  }
  if (!whole) throw InputError("the file is cut short; is it still being written?");
}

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

// The copy lives in anonymous memory, which needs no writable folder and leaves nothing behind.
struct Library::Image {
  int descriptor = memfd_create("kvroute-plugin", MFD_CLOEXEC);
  std::string name = fmt::format("/proc/self/fd/{}", descriptor);
  boost::dll::shared_library library;

  void load(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
      if (written < 0) throw InputError("cannot copy it: " + std::generic_category().message(errno));
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
    const std::scoped_lock lock(loading);
    try {
      library.load(name, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local);
    } catch (const std::system_error& error) {
      // Boost wraps the loader's own words in "(dlerror: ...)", and adds an error code that means nothing.
      std::string text = error.what();
      if (const auto start = text.find("dlerror: "); start != std::string::npos) {
        text = text.substr(start + 9, text.rfind(')') - start - 9);
      }
      if (text.starts_with(name)) text.erase(0, name.size() + 2);
      throw InputError("cannot load it: " + text);
    }
  }

  ~Image() {
    const std::scoped_lock lock(loading);
    library.unload();
    // The loader knows a library by its name. While one stays mapped, that name must not go to another file.
    if (void* still_mapped = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      dlclose(still_mapped);
    } else if (descriptor >= 0) {
      ::close(descriptor);
    }
  }
};

Library::Library(const std::string& path) : path_(path), image_(std::make_unique<Image>()) {
  const std::string bytes = read_file(path, kMaxPluginBytes);
  try {
    check_whole(bytes);
    image_->load(bytes);
    read_descriptor();
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

Library::~Library() = default;

void Library::read_descriptor() {
  if (!image_->library.has(kEntrySymbol))
    throw InputError(fmt::format("it does not export the symbol {}", kEntrySymbol));
  const kvr_strategy* theirs = image_->library.get<kvr_strategy_entry_fn>(kEntrySymbol)(KVR_ABI_MAJOR, KVR_ABI_MINOR);
  if (theirs == nullptr) {
    throw InputError(fmt::format("it refuses this host's ABI version {}.{}", KVR_ABI_MAJOR, KVR_ABI_MINOR));
  }
  descriptor_ = padded(theirs);
  if (descriptor_.abi_major != KVR_ABI_MAJOR || descriptor_.abi_minor > KVR_ABI_MINOR) {
    throw InputError(
        fmt::format("it was built for ABI version {}.{}, and this host has {}.{}; rebuild it with this "
                    "host's headers",
                    descriptor_.abi_major, descriptor_.abi_minor, KVR_ABI_MAJOR, KVR_ABI_MINOR));
  }
  if (descriptor_.create == nullptr || descriptor_.destroy == nullptr || descriptor_.select == nullptr) {
    throw InputError("its descriptor lacks create, destroy or select, or its struct_size is too small");
  }
  if (descriptor_.param_count > kMaxParameters) throw InputError("it declares more than 256 parameters");
  for (std::uint32_t i = 0; i < descriptor_.param_count; ++i) {
    const kvr_param* declared = descriptor_.params != nullptr ? descriptor_.params[i] : nullptr;
    const kvr_param parameter = declared != nullptr ? padded(declared) : kvr_param{};
    if (parameter.name == nullptr || parameter.type > KVR_PARAM_TEXT) {
      throw InputError(fmt::format("its parameter {} has no name, or an unknown type", i));
    }
    parameters_.push_back(parameter);
  }
}

}  // namespace kvroute
