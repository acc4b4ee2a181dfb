#include <fcntl.h>
#include <fmt/chrono.h>

#include <filesystem>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/config/document.hpp"
#include "engine/config/key_list.hpp"
#include "engine/io/loop.hpp"
#include "engine/tenancy/usage_book.hpp"

namespace kvroute {
namespace {

std::string fresh_key() {
  std::array<unsigned char, 24> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) throw std::runtime_error("the system gives no random bytes");
  return fmt::format("sk-kvr-{:02x}", fmt::join(bytes, ""));
}

std::string expiry_text(const std::string& given) {
  constexpr double kMostDays = 36500;
  const std::optional<double> days =
      ascii_lower(given).ends_with('d') ? parse_number(given.substr(0, given.size() - 1)) : std::nullopt;
  const std::optional<double> at =
      days ? io::unix_seconds() + kSecondsOfDay * std::clamp(*days, 0.0, kMostDays) : parse_expiry(given);
  if (!at)
    throw InputError(
        "--expires: write a number of days such as 90d, a date such as 2030-06-30, or 2030-06-30T12:00:00Z");
  if (*at <= io::unix_seconds()) throw InputError("--expires: that time has passed");
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(*at)));
}

void append_key(const std::string& path, const std::string& line) {
  const std::string before = std::filesystem::exists(path) ? read_text_file(path, kMaxDocumentBytes) : "";
  const std::string added = (before.empty() || before.ends_with('\n') ? "" : "\n") + line + "\n";
  if (const KeyList list = read_key_file(before + added); !list.problem.empty())
    throw InputError(fmt::format("{}: with the new key at its end, {}; nothing has changed", path, list.problem));
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (file.get() < 0 || !file.write_all(added) || fsync(file.get()) != 0)
    throw std::runtime_error(fmt::format("{}: cannot write it: {}", path, std::generic_category().message(errno)));
}

}  // namespace

int new_key(const KeyFlags& flags) {
  const std::string key = fresh_key();
  std::string line = std::string(kHashedKeyStart) + sha256_hex(key);
  if (!flags.name.empty()) line += fmt::format(R"( name="{}")", flags.name);
  if (!flags.expires.empty()) line += " expires=" + expiry_text(flags.expires);
  if (const KeyList read = read_key_file(line);
      read.keys.size() != 1 || read.keys[0].name != trim(flags.name) || !read.problem.empty())
    throw InputError(
        fmt::format("the key's name must be one line of at most {} bytes, without double quotes", kMaxKeyNameBytes));
  if (flags.file.empty()) {
    fmt::print(stderr,
               "The first line is the key, for its user. The second is its hash, for the tenant's keys_file.\n");
    fmt::print("{}\n{}\n", key, line);
    return 0;
  }
  append_key(flags.file, line);
  fmt::print(stderr, "{} has the hash of this key now. The key itself is kept nowhere, so pass it on.\n", flags.file);
  fmt::print("{}\n", key);
  return 0;
}

}  // namespace kvroute
