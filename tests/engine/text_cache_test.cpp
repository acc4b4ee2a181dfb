#include "engine/knowledge/text_cache.hpp"

#include <gtest/gtest.h>

namespace kvroute {
namespace {

TEST(TextCache, drops_the_least_recently_used_and_tells_versions_apart) {
  const auto item = [](const char* id, std::uint32_t stamp = 0) {
    return KnowledgeItem{.key = KnowledgeId(id).key, .stamp = stamp};
  };
  const auto text = std::make_shared<const std::string>(1000, 'x');
  TextCache cache(3000);
  cache.put({}, item("a"), text, {});
  cache.put({}, item("b"), text, {});
  EXPECT_TRUE(cache.find({}, item("a")).text);
  cache.put({}, item("c"), text, {});
  cache.put({}, item("huge"), std::make_shared<const std::string>(5000, 'x'), {});
  EXPECT_TRUE(cache.find({}, item("a")).text);
  EXPECT_FALSE(cache.find({}, item("b")).text);
  EXPECT_FALSE(cache.find({}, item("huge")).text);
  EXPECT_FALSE(cache.find({}, item("a", 1)).text);
  EXPECT_FALSE(cache.find({1, 0}, item("a")).text);
}

}  // namespace
}  // namespace kvroute
