#include "engine/request/scan.hpp"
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
