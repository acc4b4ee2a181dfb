#include "engine/plugin_tools/scaffold.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

namespace fs = std::filesystem;

struct Language {
  std::string_view name;
  std::string_view source;  // The file to edit.
  std::string_view build;
  std::string_view folder;  // Of the result.
  std::string_view file;
};

constexpr std::string_view kWithCmake = "cmake -S . -B build && cmake --build build";
constexpr std::array<Language, 3> kLanguages = {{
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
        "\"{}\" cannot be a strategy's name: use up to 64 letters, digits, _ and -, from a letter", printable(name)));
  }
  if (std::ranges::find(kTaken, name) != kTaken.end())
    throw InputError(fmt::format("\"{}\" is a name that build tools keep for themselves; choose another", name));
}

}  // namespace

std::string scaffold(const std::string& path, const std::string& language) {
  const std::string wanted = replaced(ascii_lower(trim(language)), "c++", "cpp");
  const auto* chosen = std::ranges::find(kLanguages, wanted, &Language::name);
  if (chosen == kLanguages.end())
    throw InputError(fmt::format("--lang: must be c, cpp or rust, not \"{}\"", printable(language)));
  const fs::path folder = path.substr(0, path.find_last_not_of('/') + 1);
  const std::string name = folder.filename();
  check_name(name);
  if (chosen->name == "rust" && name.find('-') != std::string::npos)
    throw InputError(fmt::format("Cargo allows no - in a library's name; call it {}", replaced(name, "-", "_")));
  if (fs::exists(folder) && (!fs::is_directory(folder) || !fs::is_empty(folder)))
    throw InputError(fmt::format("{} is there already; choose another name, or move it away", folder.string()));

  const std::string prefix = install_prefix();
  const auto named = [&](std::string_view text) { return replaced(std::string(text), "NAME", name); };
  const std::string result = fmt::format("{}/{}", chosen->folder, named(chosen->file));
  const std::vector<std::pair<std::string_view, std::string>> marks = {{"%NAME%", name},
                                                                       {"%SOURCE%", named(chosen->source)},
                                                                       {"%BUILD%", std::string(chosen->build)},
                                                                       {"%FOLDER%", std::string(chosen->folder)},
                                                                       {"%RESULT%", result},
                                                                       {"%PREFIX%", prefix}};
  for (const std::string_view part : {std::string_view("common"), chosen->name}) {
    const fs::path templates = fs::path(prefix) / "share/kvroute/templates" / part;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(templates)) {
      if (!entry.is_regular_file()) continue;
      std::string text = read_file(entry.path(), 1 << 20);
      for (const auto& [mark, value] : marks) text = replaced(std::move(text), mark, value);
      const fs::path target = folder / named(entry.path().lexically_relative(templates).string());
      fs::create_directories(target.parent_path());
      if (!(std::ofstream(target) << text << std::flush))
        throw std::runtime_error(target.string() + ": cannot write it");
    }
  }
  return fmt::format("cd {}\n{}\nkvroute plugin check {}\n", folder.string(), chosen->build, result);
}

}  // namespace kvroute
