#include "engine/plugin_tools/scaffold.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

namespace fs = std::filesystem;

struct Language {
  std::string_view name;
  std::string_view source;  // The file to edit.
  std::string_view build;   // Empty if there is nothing to build.
  std::string_view folder;  // Of the result.
  std::string_view file;
};

constexpr std::string_view kWithCmake = "cmake -S . -B build && cmake --build build";
constexpr std::array<Language, 4> kLanguages = {{
    {"lua", "NAME.lua", "", ".", "NAME.lua"},
    {"c", "NAME.c", kWithCmake, "build", "NAME.so"},
    {"cpp", "NAME.cpp", kWithCmake, "build", "NAME.so"},
    {"rust", "src/lib.rs", "cargo build --release", "target/release", "libNAME.so"},
}};

std::string replaced(std::string text, std::string_view mark, std::string_view value) {
  for (std::size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + value.size()))
    text.replace(at, mark.size(), value);
  return text;
}

void check_name(const std::string& name) {
  // CMake keeps these for targets of its own.
  constexpr std::array kTaken = {"all", "clean", "help", "install", "test", "package", "depend", "preinstall"};
  const bool is_plain =
      !name.empty() && name.size() <= 64 && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
      ascii_lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
  if (!is_plain) {
    throw InputError(fmt::format(
        "\"{}\" cannot be a plugin's name: use up to 64 letters, digits, _ and -, from a letter", printable(name)));
  }
  if (std::ranges::find(kTaken, name) != kTaken.end())
    throw InputError(fmt::format("\"{}\" is a name that build tools keep for themselves; choose another", name));
}

// A folder's files, by their paths in it.
using Files = std::map<std::string, std::string>;

void add_files(const fs::path& folder, Files& files) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry.path(), 1 << 20);
  }
}

// Makes a template of a shipped plugin's source. Returns whether it is a stage.
bool add_shipped(const fs::path& plugins, const std::string& name, const std::string& language, Files& files) {
  std::vector<std::string> names;
  for (const fs::path& parent : {plugins, plugins / "stages"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
      const std::string each = entry.path().filename(), source = fmt::format("{}.{}", each, language);
      if (!fs::exists(entry.path() / source)) continue;
      names.push_back(each);
      if (!equals_ignoring_case(each, name)) continue;
      add_files(entry.path(), files);
      std::erase_if(files, [&](const auto& file) { return file.first.ends_with(".lua") != (language == "lua"); });
      files["NAME." + language] =
          replaced(files.extract(source).mapped(), fmt::format(", \"{}\",", each), ", \"%NAME%\",");
      return parent != plugins;
    }
  }
  if (names.empty()) throw InputError("--from: the shipped plugins are in C++; leave --lang out");
  std::ranges::sort(names);
  throw InputError(
      fmt::format("--from: \"{}\" is not a shipped plugin in {}; {}", printable(name), language, suggest(name, names)));
}

Files templates_for(const NewPlugin& wanted, std::string_view language) {
  const fs::path share = fs::path(install_prefix()) / "share/kvroute";
  const std::string kind = ascii_lower(trim(wanted.kind));
  if (kind != "strategy" && kind != "filter" && kind != "score")
    throw InputError(fmt::format("--kind: must be filter, score or strategy, not \"{}\"", printable(wanted.kind)));
  Files files;
  bool is_stage = kind != "strategy";
  if (wanted.from.empty()) {
    add_files(share / "templates/examples" / kind / language, files);
  } else {
    is_stage = add_shipped(share / "plugins", std::string(trim(wanted.from)), std::string(language), files);
  }
  if (language != "lua") add_files(share / "templates" / language, files);
  add_files(share / "templates/readme" / (is_stage ? "stage" : "strategy"), files);
  return files;
}

}  // namespace

std::string scaffold(const NewPlugin& wanted) {
  const auto* chosen =
      std::ranges::find(kLanguages, replaced(ascii_lower(trim(wanted.language)), "c++", "cpp"), &Language::name);
  if (chosen == kLanguages.end())
    throw InputError(fmt::format("--lang: must be lua, c, cpp or rust, not \"{}\"", printable(wanted.language)));
  const fs::path folder = wanted.path.substr(0, wanted.path.find_last_not_of('/') + 1);
  const std::string name = folder.filename();
  check_name(name);
  if (chosen->name == "rust" && name.find('-') != std::string::npos)
    throw InputError(fmt::format("Cargo allows no - in a library's name; call it {}", replaced(name, "-", "_")));
  if (fs::exists(folder) && (!fs::is_directory(folder) || !fs::is_empty(folder)))
    throw InputError(fmt::format("{} is there already; choose another name, or move it away", folder.string()));

  const auto named = [&](std::string_view text) { return replaced(std::string(text), "NAME", name); };
  const std::string result = (fs::path(chosen->folder) / named(chosen->file)).lexically_normal();
  const std::string build = chosen->build.empty() ? "" : std::string(chosen->build) + '\n';
  const std::vector<std::pair<std::string_view, std::string>> marks = {
      {"%NAME%", name},     {"%SOURCE%", named(chosen->source)},
      {"%BUILD%\n", build}, {"%FOLDER%", std::string(chosen->folder)},
      {"%RESULT%", result}, {"%PREFIX%", install_prefix()}};
  for (auto& [path, text] : templates_for(wanted, chosen->name)) {
    for (const auto& [mark, value] : marks) text = replaced(std::move(text), mark, value);
    const fs::path target = folder / named(path);
    fs::create_directories(target.parent_path());
    if (!(std::ofstream(target) << text << std::flush)) throw std::runtime_error(target.string() + ": cannot write it");
  }
  return fmt::format("cd {}\n{}kvroute plugin check {}\n", folder.string(), build, result);
}

}  // namespace kvroute
