#include <ranges>

#include "engine/engines/engine_kind.hpp"
#include "engine/peers/batch.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

struct TwoRouters : testing::Test {
  TwoRouters() {
    for (TestFleet* fleet : {&first, &second}) fleet->put(WorkerSpec{.id = "a", .cache_tokens = 8000});
    first.peers().set_publishing(true);
  }

  // Over the wire, in pieces.
  void publish(std::vector<PeerEvent> events, std::size_t piece = 7) {
    const std::string bytes = Batch{.events = std::move(events)}.encode(kStart);
    Batch received;
    for (std::string unread; const std::size_t at : std::views::iota(0UL, bytes.size() / piece + 1))
      ASSERT_TRUE(received.decode(unread += bytes.substr(at * piece, piece), kStart));
    for (const PeerEvent& event : received.events) second.peers().apply(1, event, kStart);
  }

  static auto view(TestFleet& fleet, const Request& request) {
    const auto offer = std::get<Explanation>(fleet.explain(request, kStart)).workers.at(0);
    return std::tuple(offer.cached_tokens, offer.view.inflight, offer.view.queued_tokens, offer.view.active_tokens);
  }

  TestFleet first{"round_robin"}, second{"round_robin"};
};

TEST_F(TwoRouters, a_peer_comes_to_see_what_the_router_itself_sees) {
  check_property([this] {
    std::vector<BookingId> open;
    for (int step = 0; step < 10 || !open.empty(); ++step) {
      const Request request = prompt_of(any_below(5000, 1), any_below(4));
      if (step < 10) open.push_back(first.place(request).booking);
      if (any_below(2) == 0) first.first_token(open.front(), kStart);
      if (step >= 10 || any_below(2) == 0) {
        first.finish(open.back(), any_below(2) == 0 ? Outcome::ok : Outcome::cancelled, kStart);
        open.pop_back();
      }
      publish(first.peers().take_events(), any_below(100, 1));
      RC_ASSERT((view(first, request) == view(second, request)));
    }
  });
}

TEST_F(TwoRouters, a_late_listener_gets_the_open_bookings_and_loses_them_with_the_peer) {
  first.first_token(first.place(prompt_of(1000, 1)).booking, kStart);
  first.place(prompt_of(2000, 2));
  publish(first.peers().own_bookings());
  EXPECT_EQ(view(second, {}), std::tuple(0, 2, 2000, 0));
  EXPECT_EQ(second.bookings(), 0);
  EXPECT_TRUE(second.peers().own_bookings().empty());
  second.peers().forget(1, kStart);
  EXPECT_EQ(view(second, {}), std::tuple(0, 0, 0, 0));
}

TEST_F(TwoRouters, a_damaged_batch_leaves_no_booking_behind) {
  first.serve(prompt_of(3000, 1));
  const std::string whole =
      Batch{.events = first.peers().take_events(), .prefixes = {{"a", {{{1, 2}, 5}}}}}.encode(kStart);
  check_property([&] {
    std::string bytes = whole;
    bytes[any_below(static_cast<int>(bytes.size()))] = static_cast<char>(any_below(256));
    Batch received;
    if (!received.decode(bytes, kStart)) return;
    for (const PeerEvent& event : received.events) second.peers().apply(1, event, kStart);
    for (const Batch::Prefixes& each : received.prefixes) second.peers().add_prefixes(each.worker, each.newest_first);
    second.peers().forget(1, kStart);
    RC_ASSERT((view(second, {}) == view(first, {})));
  });
}

TEST(Feed, its_hello_states_the_version) {
  std::string bytes = Batch{.hello = Batch::Hello{"router", 256, kFeedVersion + 1}}.encode(kStart);
  Batch received;
  ASSERT_TRUE(received.decode(bytes, kStart));
  EXPECT_EQ(received.hello.value().version, kFeedVersion + 1);
}

TEST(Ranks, each_has_its_own_metrics) {
  const std::string text = "vllm:num_requests_running{engine=\"0\"} 2\nvllm:num_requests_running{engine=\"1\"} 5\n";
  EXPECT_EQ(read_engine_metrics(text)->running, 7);
  EXPECT_EQ(read_engine_metrics(text, 1)->running, 5);
  EXPECT_FALSE(read_engine_metrics("sglang:num_running_reqs 9\n", 1));
}

}  // namespace
}  // namespace kvroute
