#include <protozero/pbf_reader.hpp>

#include "engine/picker/messages.hpp"
#include "support.hpp"

namespace kvroute::picker {
namespace {

using HeaderList = std::vector<std::pair<std::string, std::string>>;

HeaderList some_headers() {
  const auto word = [](auto... words) { return rc::gen::element<std::string>(words...); };
  return *rc::gen::container<HeaderList>(rc::gen::pair(word("a", "A", "b", "c", "x-d"), word("", "1", "2", "a: b")));
}

HeaderList by_name(HeaderList list) {
  for (auto& [name, value] : list) name = name == "A" ? "a" : name;
  std::ranges::stable_sort(list, {}, &HeaderList::value_type::first);
  return list;
}

TEST(Picker, ChangesMakeTheWantedHeadersAndTouchNoOthers) {
  check_property([] {
    HeaderList list = some_headers();
    const HeaderList wanted = *rc::gen::arbitrary<bool>() ? list : some_headers();
    http::Headers present;
    std::string lines;
    for (const auto& [name, value] : list) present.add(name, value);
    for (const auto& [name, value] : wanted) http::add_header(lines, name, value);
    const HeaderChanges changes = changes_between(present, lines);
    RC_ASSERT((changes.removed.empty() && changes.added.empty()) == (by_name(list) == by_name(wanted)));
    list = by_name(list);
    std::erase_if(list, [&](const auto& each) {
      return std::ranges::count(changes.removed, each.first) != 0 ||
             std::ranges::count(changes.added, each.first, &decltype(changes.added)::value_type::first) != 0;
    });
    list.insert(list.end(), changes.added.begin(), changes.added.end());
    RC_ASSERT(by_name(list) == by_name(wanted));
  });
}

TEST(Picker, APieceOfEverySizeIsFramedRightly) {
  for (std::size_t size = 0; size < 17'000; size = size == 200 ? 16'300 : size + 1) {
    const std::string piece(size, 'x');
    std::string out;
    write_body(out, Side::response, piece, true);
    protozero::pbf_reader reader(out);
    for (const protozero::pbf_tag_type tag : {4U, 1U, 3U, 3U}) {
      ASSERT_TRUE(reader.next(tag));
      const protozero::pbf_reader inner = reader.get_message();
      ASSERT_FALSE(reader.next());
      reader = inner;
    }
    ASSERT_TRUE(reader.next(1) && reader.get_bytes() == piece && reader.next(2) && reader.get_bool()) << size;
  }
}

TEST(Picker, ASubsetHasItsServersAndNoOthers) {
  Endpoints subset;
  for (const char* each : {" 10.0.0.1:80", "[FD00::1]:80", "10.0.0.2", "10.0.0.3:0", "10.0.0.4:x", ""})
    subset.add(each);
  EXPECT_TRUE(subset.contains({"10.0.0.1", 80}) && subset.contains({"fd00::1", 80}) &&
              subset.contains({"10.0.0.2", 9}));
  for (const char* host : {"10.0.0.1", "fd00::1", "10.0.0.3", "10.0.0.4"}) EXPECT_FALSE(subset.contains({host, 81}));
}

}  // namespace
}  // namespace kvroute::picker
