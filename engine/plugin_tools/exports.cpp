#include "engine/plugin_tools/exports.hpp"

#include <elf.h>

#include <cstring>

namespace kvroute {
namespace {

// All zeros if it lies outside.
template <class Struct>
Struct read_at(std::string_view bytes, std::uint64_t offset) {
  Struct value{};
  if (offset <= bytes.size() && sizeof value <= bytes.size() - offset)
    std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

std::string_view content_of(std::string_view elf, const Elf64_Shdr& section) {
  return elf.substr(std::min<std::uint64_t>(section.sh_offset, elf.size()), section.sh_size);
}

}  // namespace

std::vector<Export> exports_of(std::string_view elf) {
  const auto header = read_at<Elf64_Ehdr>(elf, 0);
  const auto section = [&](std::uint64_t i) {
    return read_at<Elf64_Shdr>(elf, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  std::vector<Export> exports;
  for (std::uint64_t i = 0; i < header.e_shnum; ++i) {
    if (section(i).sh_type != SHT_DYNSYM) continue;
    const std::string_view symbols = content_of(elf, section(i));
    const std::string_view names = content_of(elf, section(section(i).sh_link));
    for (std::uint64_t at = 0; at < symbols.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(symbols, at);
      const int binding = ELF64_ST_BIND(symbol.st_info);
      if (symbol.st_shndx == SHN_UNDEF || binding == STB_LOCAL || symbol.st_name >= names.size()) continue;
      const std::string_view name = names.substr(symbol.st_name);
      exports.push_back({std::string(name.substr(0, name.find('\0'))), binding == STB_GNU_UNIQUE});
    }
  }
  return exports;
}

}  // namespace kvroute
