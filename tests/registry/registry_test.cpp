#include "base/recent_map.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "registry/knowledge/knowledge_index.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

TEST(KnowledgeIndex, behaves_as_a_map) {
  check_property([](const std::vector<std::pair<std::uint8_t, std::uint32_t>>& puts) {
    KnowledgeIndex index;
    std::map<int, std::uint32_t> model;
    for (const auto& [id, length] : puts) {
      RC_ASSERT(index.put({.key = KnowledgeId("Id" + std::to_string(id)).key, .length = length}) ==
                model.insert_or_assign(id, length).second);
    }
    RC_ASSERT(index.size() == model.size());
    for (int id = 0; id < 256; ++id) {
      const KnowledgeItem* item = index.find(KnowledgeId(" iD" + std::to_string(id) + "\n").key);
      RC_ASSERT((item != nullptr) == model.contains(id));
      if (item != nullptr) RC_ASSERT(model.at(id) == item->length);
    }
  });
}

TEST(RecentMap, has_the_latest_values_and_stays_bounded) {
  check_property([](const std::vector<std::uint8_t>& keys) {
    constexpr std::size_t kRemembered = 4;
    RecentMap<std::size_t, kRemembered> map;
    for (std::size_t i = 0; i < keys.size(); ++i) map.note(keys[i] % 16, i);
    std::size_t size = 0;
    map.for_each([&](std::uint64_t /*key*/, std::size_t /*value*/) { ++size; });
    RC_ASSERT(size <= 2 * kRemembered);
    std::set<std::uint64_t> taken;
    for (std::size_t i = keys.size(); i-- > 0 && taken.size() < kRemembered;) {
      if (taken.insert(keys[i] % 16).second) RC_ASSERT(map.take(keys[i] % 16) == i);
      RC_ASSERT(map.find(keys[i] % 16) == nullptr);
    }
  });
}

TEST(Url, reads_what_people_type) {
  EXPECT_EQ(parse_url(" HTTP://Example.COM:8000/v1/ ").text(), "http://example.com:8000");
  EXPECT_EQ(parse_url("host").text(), "http://host:80");
  EXPECT_EQ(parse_url("10.0.0.1.nip.test:1").host, "10.0.0.1.nip.test");
  EXPECT_EQ(query_value("x[]={|}&pool=a%2Fb%&y=%", "pool"), "a/b%");
  EXPECT_EQ(parse_url("[::1]:9/Team/v1").text(), "http://[::1]:9/Team");
  for (const char* bad :
       {"", "8000", "ftp://a", "a:0", "a:x", "::1", "a b:1", "u:p@a", "a/x?y", "a/\r\nx", "[zz:]:1"}) {
    EXPECT_THROW(parse_url(bad), UrlError) << bad;
  }
}

TEST(Text, trims_as_python_does_and_keeps_lines_whole) {
  EXPECT_EQ(trim("\u3000\u00A0 a b\x1F\r\n"), "a b");
  EXPECT_EQ(printable("a\r\nb"), "a??b");
  EXPECT_EQ(printable("a\u00E9", 2), "a...");
}

}  // namespace
}  // namespace kvroute
