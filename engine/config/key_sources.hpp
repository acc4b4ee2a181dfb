// Clients' keys change more often than the rest of a config, and a revocation must not wait for the rest to be sound.
#pragma once

#include "engine/config/config.hpp"

namespace kvroute {

// Gives the config the keys that its files hold now. A file that is gone has none, and a line that is not sound gives
// none. Returns what is wrong with the files. Blocks.
std::vector<std::string> read_keys_again(Config& config);

// For a config file that cannot be put in force: takes from `config` the sources of keys that the file no longer names.
// A section that the file lacks as a whole says nothing, since the file may have been cut off. Blocks.
void drop_unnamed_key_sources(Config& config);

// Changes whenever one of the config's files of keys does, or a link above it. Blocks.
std::uint64_t stamp_of_key_files(const Config& config);

}  // namespace kvroute
