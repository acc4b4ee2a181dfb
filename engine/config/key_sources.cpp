#include "engine/config/key_sources.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/key_list.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Problems = std::vector<std::string>;

void read_file_again(KeySource& source, Problems& problems) {
  errno = 0;
  try {
    KeyList list = read_key_file(read_text_file(source.file, kMaxDocumentBytes));
    source.file_keys = std::move(list.keys);
    if (!list.problem.empty()) problems.push_back(fmt::format("{}: {}", source.file, list.problem));
  } catch (const InputError& error) {
    // Only a shortage of descriptors says nothing of the file.
    if (errno != EMFILE && errno != ENFILE) source.file_keys.clear();
    problems.emplace_back(error.what());
  }
}

// A key that two tenants have stays with the one that has had it.
void fill_table(Config& config, Problems& problems) {
  const TenantTable before = config.tenants;
  config.tenants.clear_keys();
  for (const bool takes_new_keys : {false, true}) {
    for (const KeySource& source : config.key_sources) {
      for (const ClientKey& key : source.keys()) {
        const std::optional<Principal> holder = before.by_digest(key.digest);
        const bool is_new = !holder || holder->name != source.tenant;
        if (is_new == takes_new_keys && config.tenants.add_key(key, source.tenant))
          problems.push_back(fmt::format("{} has a key that another tenant has too", source.file));
      }
    }
  }
}

}  // namespace

std::vector<std::string> read_keys_again(Config& config) {
  Problems problems;
  for (KeySource& source : config.key_sources) {
    if (source.is_file_watched) read_file_again(source, problems);
  }
  fill_table(config, problems);
  return problems;
}

void drop_unnamed_key_sources(Config& config) {
  Json document;
  try {
    if (std::filesystem::is_regular_file(config.source))
      document = read_document(config.source, RepeatedKeys::last_wins);
  } catch (const std::runtime_error&) {
    return;
  }
  const Environment no_variables;
  const ConfigReader reader{config.source, no_variables};
  const Json& tenants = member(member(document, "tenants"), "overrides");
  std::unordered_map<std::string_view, const Json*> entries;
  for (auto each = tenants.begin(); tenants.is_object() && each != tenants.end(); ++each) entries[each.key()] = &*each;
  for (KeySource& source : config.key_sources) {
    const Json* entry = &member(document, "auth");
    if (!(source.tenant.empty() ? *entry : tenants).is_object()) continue;
    if (!source.tenant.empty()) entry = entries.contains(source.tenant) ? entries[source.tenant] : &member(Json(), "");
    if (trim(text_at(*entry, "keys_env")) != source.variable) source.variable_keys.clear();
    const std::string named(trim(text_at(*entry, "keys_file")));
    const std::string file = named.empty() ? "" : reader.beside_file(named);
    if (file == source.file) continue;
    source.file = file;
    source.file_keys.clear();
    source.is_file_watched = std::filesystem::is_regular_file(file);
  }
}

std::uint64_t stamp_of_key_files(const Config& config) {
  std::uint64_t stamp = 0;
  for (const KeySource& source : config.key_sources) {
    struct stat status{};
    if (!source.is_file_watched || ::stat(source.file.c_str(), &status) != 0) continue;
    stamp = mix(mix(mix(stamp, status.st_ino), status.st_size), mix(status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  }
  return stamp;
}

}  // namespace kvroute
