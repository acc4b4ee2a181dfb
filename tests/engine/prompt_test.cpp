#include "engine/request/scan.hpp"
#include "engine/request/string_end.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

Request scanned(const std::string& body) { return std::get<Scan>(scan_body(body, Endpoint::chat, 16)).request; }

std::size_t shared_blocks(const std::string& a, const std::string& b) {
  const std::vector<std::uint64_t> first = scanned(a).prompt.blocks;
  const std::vector<std::uint64_t> second = scanned(b).prompt.blocks;
  return static_cast<std::size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
}

TEST(Prompt, is_the_same_whatever_its_spelling) {
  const Prompt plain =
      scanned(
          R"({"model":"m","tools":[{"a":1,"b":"x"}],"messages":[{"role":"user","content":"café / au lait, please"},)"
          R"({"role":"assistant","tool_calls":[{"id":"1","type":"f"}]}]})")
          .prompt;
  const Prompt odd =
      scanned(
          R"({ "messages": [ {"content":[{"type":"text","text":"caf\u00e9 \/ au lait, please"}], "name":null, "role":"user"},)"
          R"({"tool_calls":[{"type":"f","id":"1"}],"content":null,"role":"assistant"}], "temperature":1, "tools":[{"b":"x","a":1.0}], "model":"m"})")
          .prompt;
  EXPECT_EQ(plain.blocks, odd.blocks);
  EXPECT_GT(plain.blocks.size(), 4);
}

// Long strings skip the parser, so a key that is spelt oddly, which makes it read them, is the check on that.
TEST(Prompt, long_text_is_the_same_in_any_escapes_and_valid_when_the_parser_says_so) {
  static const std::vector<std::vector<std::string>> kSpellings = {
      {"a", "\\u0061"},    {"n", "\\u006e"},         {"\\n", "\\u000A"},    {"\\\"", "\\u0022"},
      {"\\\\", "\\u005c"}, {"\\t", "\\u0009"},       {"\\r", "\\u000d"},    {"\\b", "\\u0008"},
      {"\\f", "\\u000c"},  {"/", "\\/", "\\u002F"},  {"é", "\\u00e9"},      {"€", "\\u20AC"},
      {"\\u0000"},         {"😀", "\\ud83d\\ude00"}, {"\uFFFD", "\\udc00"}, {std::string(61, 'x')}};
  static const std::vector<std::string> kFlaws = {"\\x", "\\u12", "\n", "\xC3", "\xED\xA0\x80", "\"", "\\"};
  check_property([] {
    const auto any_of = [](const auto& choices) { return choices[any_below(static_cast<int>(choices.size()))]; };
    std::array<std::string, 2> texts;
    for (int left = any_below(80); left > 0; --left) {
      const std::vector<std::string> spellings = any_of(kSpellings);
      texts[0] += spellings.front();
      texts[1] += any_of(spellings);
    }
    const auto scan = [](const std::string& key, const std::string& text) {
      const auto result = scan_body(R"({"messages":[{")" + key + R"(":")" + text + R"("}]})", Endpoint::chat, 16);
      return result.index() == 0 ? std::get<Scan>(result).request.prompt.blocks : std::vector<std::uint64_t>();
    };
    const std::vector<std::uint64_t> parsed = scan("\\u0063ontent", texts[0]);
    RC_ASSERT(!parsed.empty() && scan("content", texts[0]) == parsed && scan("content", texts[1]) == parsed);
    texts[1].insert(any_below(static_cast<int>(texts[1].size()) + 1), any_of(kFlaws));
    RC_ASSERT(scan("content", texts[1]) == scan("\\u0063ontent", texts[1]));
    RC_ASSERT((find_string_end(texts[1] + '"') == find_string_end_portably(texts[1] + '"')));
  });
}

TEST(Prompt, shares_a_prefix_only_as_far_as_the_content_does) {
  const std::string turn = R"("messages":[{"role":"user","content":")" + std::string(75, 'x') + "\"}";
  const std::string first = "{" + turn + "]}";
  EXPECT_EQ(shared_blocks(first, "{" + turn + R"(,{"role":"assistant","content":"y"}]})"), 5);
  for (const char* other : {R"("model":"m:lora",)", R"("cache_salt":"s",)", R"("tools":[{"a":1}],)"}) {
    EXPECT_EQ(shared_blocks(first, "{" + (other + turn) + "]}"), 0) << other;
  }
  EXPECT_EQ(shared_blocks(R"({"prompt":[1,2,3,4,5,6,7,8,9]})", R"({"prompt":[1,2,3,4,5,6,7,0,9]})"), 1);
  EXPECT_EQ(scanned(R"({"prompt":[1,2,3,4,5]})").prompt.size, 5);
}

TEST(Prompt, an_image_counts_by_its_content_and_not_by_its_size) {
  const auto with_image = [](const std::string& data) {
    return R"({"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":")" + data + R"("}}]}]})";
  };
  const std::string large(100'000, 'A');
  EXPECT_EQ(scanned(with_image(large)).prompt.size, scanned(with_image("B")).prompt.size);
  EXPECT_EQ(shared_blocks(with_image(large), with_image(large + "B")), 0);
}

struct Prefixes : testing::Test {
  Prefixes() { fleet.put(WorkerSpec{.id = "a"}); }

  Explanation::WorkerOffer offer(const Request& asked, Time now = kStart) {
    return std::get<Explanation>(fleet.explain(asked, now)).workers.at(0);
  }

  TestFleet fleet{"round_robin"};
  Request request{.prompt = {.blocks = {1, 2}, .size = 1000, .block_size = 512, .in_tokens = true}, .streamed = true};
};

TEST_F(Prefixes, credit_needs_a_prefill) {
  const BookingId failed = fleet.place(request).booking;
  EXPECT_EQ(offer(request).cached_tokens, 999);
  EXPECT_EQ(offer(request).view.queued_tokens, 1000);
  fleet.finish(failed, Outcome::failed, kStart);
  EXPECT_EQ(offer(request).cached_tokens, 0);

  const BookingId cut = fleet.place(request).booking;
  fleet.first_token(cut, kStart);
  EXPECT_EQ(offer(request).view.waiting, 0);
  fleet.finish(cut, Outcome::cancelled, kStart);
  EXPECT_EQ(offer(request).cached_tokens, 999);
}

TEST_F(Prefixes, a_new_fingerprint_loses_them) {
  const BookingId booking = fleet.place(request).booking;
  fleet.put(WorkerSpec{.id = "a", .identity = KvIdentity(std::string("other"))});
  fleet.finish(booking, Outcome::ok, kStart);
  EXPECT_EQ(offer(request).cached_tokens, 0);
}

TEST_F(Prefixes, a_reply_that_is_not_streamed_stops_waiting_on_an_estimate) {
  request.streamed = false;
  fleet.place(request);
  EXPECT_EQ(offer(request, kStart + 30ms).view.waiting, 1);
  EXPECT_EQ(offer(request, kStart + 40ms).view.waiting, 0);
  EXPECT_EQ(offer(request, kStart + 40ms).view.inflight, 1);
}

TEST_F(Prefixes, knowledge_stands_in_front) {
  fleet.kdn({"k"}, {{"x", 2048}, {"y", 1024}});
  Request with_knowledge = request;
  with_knowledge.knowledge = asking_for({"x", "y"}).knowledge;
  fleet.serve(with_knowledge);
  EXPECT_EQ(offer(request).cached_tokens, 0);
  EXPECT_EQ(offer(with_knowledge).cached_tokens, 4071);
  with_knowledge.knowledge.pop_back();
  EXPECT_EQ(offer(with_knowledge).cached_tokens, 2048);
}

}  // namespace
}  // namespace kvroute
