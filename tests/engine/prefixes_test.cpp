#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

struct Prefixes : testing::Test {
  Prefixes() { fleet.put(WorkerSpec{.id = "a", .block_tokens = 1}); }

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

TEST_F(Prefixes, a_hit_is_whole_blocks_of_the_engine_or_else_of_the_router) {
  fleet.serve(request);
  for (const auto& [block_tokens, cached] : {std::pair(16U, 992), std::pair(128U, 896), std::pair(0U, 512)}) {
    fleet.put(WorkerSpec{.id = "a", .block_tokens = block_tokens});
    EXPECT_EQ(offer(request).cached_tokens, cached);
  }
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
