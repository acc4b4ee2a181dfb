#pragma once

#include <string>
#include <string_view>

namespace kvroute {

// The whole file, or standard input for "-". Throws InputError, naming the file.
std::string read_file(const std::string& path, std::size_t max_bytes);
// The same for text, without its BOM. UTF-16 gets a message that says so.
std::string read_text_file(const std::string& path, std::size_t max_bytes);
// Replaces the file at once, or not at all, even across a crash. Only its owner may read it. Throws std::system_error.
void replace_file(const std::string& path, std::string_view content);
// The folder that holds this program's bin, lib and share, in the build tree and wherever it is installed.
std::string install_prefix();

// How messages name `path`.
std::string file_label(const std::string& path);

}  // namespace kvroute
