#include "base/files.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

struct Close {
  void operator()(std::FILE* file) const {
    if (file != stdin) std::fclose(file);
  }
};

[[noreturn]] void cannot_read(const std::string& path) {
  throw InputError(fmt::format("{}: cannot read it: {}", file_label(path), std::generic_category().message(errno)));
}

}  // namespace

std::string file_label(const std::string& path) { return path == "-" ? "standard input" : path; }

std::string install_prefix() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

std::string read_file(const std::string& path, std::size_t max_bytes) {
  const std::unique_ptr<std::FILE, Close> file(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"));
  if (!file) cannot_read(path);
  std::string content;
  std::array<char, 65536> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    content.append(chunk.data(), count);
    if (content.size() > max_bytes) {
      throw InputError(fmt::format("{}: it is over the limit of {} bytes", file_label(path), max_bytes));
    }
  }
  if (std::ferror(file.get()) != 0) cannot_read(path);
  return content;
}

void replace_file(const std::string& path, std::string_view content) {
  const std::string draft = path + ".tmp";
  const std::unique_ptr<std::FILE, Close> file(std::fopen(draft.c_str(), "wbe"));
  if (!file || fchmod(fileno(file.get()), S_IRUSR | S_IWUSR) != 0 ||
      std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(draft.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    if (file) std::remove(draft.c_str());
    throw std::system_error(cause, std::generic_category(), path + ": cannot write it");
  }
  // The new name lasts only once the folder is on the disk too.
  const std::unique_ptr<std::FILE, Close> folder(std::fopen((path.substr(0, path.rfind('/') + 1) + ".").c_str(), "re"));
  if (folder) fsync(fileno(folder.get()));
}

std::string read_text_file(const std::string& path, std::size_t max_bytes) {
  std::string text = read_file(path, max_bytes);
  if (text.starts_with("\x1F\x8B")) throw InputError(file_label(path) + ": it is compressed; gunzip it first");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 4).find('\0') != std::string::npos) {
    throw InputError(file_label(path) + ": it is UTF-16, or not text; save it as UTF-8");
  }
  text.erase(0, text.size() - without_bom(text).size());
  return text;
}

}  // namespace kvroute
