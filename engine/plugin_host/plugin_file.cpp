#include "engine/plugin_host/plugin_file.hpp"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <cstring>
#include <filesystem>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxPluginBytes = 512 << 20;
constexpr std::size_t kMaxScriptBytes = 1 << 20;

// The loader maps whatever the headers promise, and a file that is only half written would kill us with SIGBUS.
const char* flaw_of(const std::string& bytes) {
  constexpr const char* kCutShort = "the file is cut short; is it still being written?";
  Elf64_Ehdr header{};
  if (!bytes.empty() && !bytes.starts_with(ELFMAG)) return "it is not a shared object";
  if (bytes.size() < sizeof header) return kCutShort;
  std::memcpy(&header, bytes.data(), sizeof header);
  const auto inside = [&](std::uint64_t offset, std::uint64_t size) {
    return offset <= bytes.size() && size <= bytes.size() - offset;
  };
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return "it is not a 64-bit shared object";
  bool whole = inside(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)) &&
               inside(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t i = 0; whole && i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    std::memcpy(&segment, bytes.data() + header.e_phoff + i * sizeof segment, sizeof segment);
    whole = inside(segment.p_offset, segment.p_filesz);
  }
  return whole ? nullptr : kCutShort;
}

}  // namespace

bool is_script(const std::string& path) {
  return equals_ignoring_case(std::filesystem::path(path).extension().native(), ".lua");
}

std::string PluginFile::path_in_memory() const { return fmt::format("/proc/self/fd/{}", descriptor()); }

PluginFile PluginFile::read(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_other(path, error)) throw InputError(path + ": it is not a regular file");
  const auto content = [&] {
    return is_script(path) ? read_text_file(path, kMaxScriptBytes) : read_file(path, kMaxPluginBytes);
  };
  const std::string bytes = content();
  if (const char* flaw = is_script(path) ? nullptr : flaw_of(bytes))
    throw InputError(fmt::format("{}: {}", path, flaw));
  // A file that is overwritten in place while it is read can be half old and half new, and still look whole.
  if (content() != bytes) throw InputError(path + ": it changed; is it still being written?");
  Descriptor copy(memfd_create("kvroute-plugin", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (copy.get() < 0 || !copy.write_all(bytes))
    throw InputError(fmt::format("{}: cannot copy it: {}", path, std::generic_category().message(errno)));
  fcntl(copy.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE);
  return {std::move(copy), path, hash64(bytes)};
}

}  // namespace kvroute
