#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.hpp"
#include "tests/fuzz/targets.hpp"

namespace kvroute {
namespace {

TEST(Fuzz, EveryInputOfTheCorpusIsTakenOrRefusedCleanly) {
  std::size_t count = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(KVROUTE_VECTORS "/../fuzz/corpus")) {
    if (!file.is_regular_file()) continue;
    EXPECT_NO_THROW(fuzz::run(file.path().parent_path().filename().string(), read_file(file.path(), 1 << 20)))
        << file.path();
    ++count;
  }
  EXPECT_GE(count, 6);
}

}  // namespace
}  // namespace kvroute
