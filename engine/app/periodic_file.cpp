#include "engine/app/periodic_file.hpp"

#include <filesystem>

#include "base/files.hpp"
#include "base/log.hpp"

namespace kvroute {

std::size_t PeriodicFile::save() {
  const std::uint64_t revision = source_.revision();
  if (revision == saved_) return 0;
  const std::string content = source_.content();
  try {
    const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
    if (source_.spare_bytes != 0 && std::filesystem::space(folder).available < content.size() + source_.spare_bytes)
      throw std::runtime_error(path_ + ": there is no room for it on the disk");
    replace_file(path_, content);
    saved_ = revision;
    is_failing_ = false;
  } catch (const std::runtime_error& error) {
    if (!is_failing_.exchange(true)) log::warn("a restart would lose {}: {}", source_.loss, error.what());
  }
  return content.size();
}

void PeriodicFile::keep_saving() {
  if (path_.empty()) return;
  saved_ = 0;
  saver_.start("the saving of " + source_.loss, [this] { return save_on_writer(); });
}

io::Task<Time> PeriodicFile::save_on_writer() {
  constexpr double kBytesPerSecond = 256 << 10;
  std::size_t bytes = 0;
  const std::function<void()> work = [&] { bytes = save(); };
  co_await writer_.run(loop_, work);
  co_return io::now() + from_seconds(std::max(static_cast<double>(bytes) / kBytesPerSecond, 1.0));
}

void PeriodicFile::save_last() {
  if (saved_) save();
}

}  // namespace kvroute
