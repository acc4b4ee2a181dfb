#include <random>

#include "engine/io/periodic.hpp"
#include "support.hpp"
#include "tests/fuzz/wire.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;
using io::Fault;

io::Task<std::string> read_once(io::Socket& socket) {
  std::string bytes(64, ' ');
  const std::size_t count = co_await socket.read_some(bytes);
  co_return bytes.substr(0, count);
}

std::string receive(const Wire& wire, std::size_t count) {
  std::string bytes(count, ' ');
  bytes.resize(recv(wire.other_end.get(), bytes.data(), count, MSG_WAITALL));
  return bytes;
}

TEST(Socket, a_write_larger_than_every_buffer_arrives_whole_and_in_order) {
  Wire wire;
  std::string large;
  for (int i = 0; large.size() < 3 << 20; ++i) large += std::to_string(i);
  std::future<bool> written = wire.start(wire.socket.write({"head", large, "tail"}, 1min));
  EXPECT_TRUE(receive(wire, large.size() + 8) == "head" + large + "tail");
  EXPECT_TRUE(written.get());
}

TEST(Socket, a_write_that_nobody_takes_times_out) {
  Wire wire;
  const std::string large(8 << 20, 'x');
  EXPECT_FALSE(wire.run(wire.socket.write({large}, 1ms)));
  EXPECT_EQ(wire.socket.fault(), Fault::timeout);
}

TEST(Socket, a_deadline_that_has_moved_on_does_not_close_it) {
  Wire wire;
  wire.on_loop([&] {
    wire.socket.expire_at(io::now());
    wire.socket.expire_at(kNever);
    return true;
  });
  wire.run(wire.loop.sleep_until(io::now() + 1ms));  // Timers run in order.
  wire.send("x");
  EXPECT_EQ(wire.run(read_once(wire.socket)), "x");
  wire.on_loop([&] { return wire.socket.expire_at(io::now()), true; });
  EXPECT_EQ(wire.run(read_once(wire.socket)), "");
  EXPECT_EQ(wire.socket.fault(), Fault::timeout);
}

TEST(Socket, it_can_be_written_after_the_other_side_has_ended) {
  Wire wire;
  wire.end_sending();
  EXPECT_EQ(wire.run(read_once(wire.socket)), "");
  EXPECT_TRUE(wire.socket.has_ended_cleanly());
  EXPECT_TRUE(wire.run(wire.socket.write({"answer"}, 1min)));
  EXPECT_EQ(receive(wire, 6), "answer");
}

TEST(Socket, stop_reading_loses_nothing_and_a_loop_that_stops_ends_every_wait) {
  Wire wire;
  std::future<std::string> stopped = wire.start(read_once(wire.socket));
  wire.on_loop([&] { return wire.socket.stop_reading(), true; });
  EXPECT_EQ(stopped.get(), "");
  wire.send("later");
  EXPECT_EQ(wire.run(read_once(wire.socket)), "later");

  std::future<std::string> reading = wire.start(read_once(wire.socket));
  std::future<bool> sleeping = wire.start(wire.loop.sleep_until(kNever));
  wire.stop();
  EXPECT_EQ(reading.get(), "");
  EXPECT_FALSE(sleeping.get());
  EXPECT_EQ(wire.socket.fault(), Fault::cancelled);
}

TEST(Cancel, a_child_follows_its_parent_and_not_its_sibling) {
  io::Cancel parent;
  io::Cancel first(&parent), second(&parent);
  std::string called;
  std::optional<io::Cancel::Scope> ended(std::in_place, &second, [&] { called += "ended "; });
  const io::Cancel::Scope lasting(&second, [&] { called += "lasting "; });
  ended.reset();
  first.request();
  EXPECT_FALSE(parent.requested() || second.requested());
  parent.request();
  EXPECT_EQ(called, "lasting ");
  EXPECT_TRUE(io::Cancel(&parent).requested());
}

TEST(Periodic, it_goes_on_after_a_step_has_thrown) {
  io::Loop loop;
  io::Periodic periodic(loop);
  int steps = 0;
  periodic.start("a test", 1h, [&] {
    if (++steps == 3) loop.stop();
    periodic.wake();
    if (steps == 1) throw std::runtime_error("on purpose");
    if (steps == 3) periodic.stop();
  });
  loop.run();
  EXPECT_EQ(steps, 3);
  EXPECT_TRUE(periodic.has_ended());
}

TEST(Frames, never_overlap_whatever_their_sizes_and_the_order_of_their_ends) {
  std::mt19937 random(1);
  std::vector<std::pair<std::span<char>, char>> open;
  const auto end_one = [&] {
    std::swap(open[random() % open.size()], open.back());
    const auto [frame, mark] = open.back();
    EXPECT_EQ(std::string_view(frame.data(), frame.size()).find_first_not_of(mark), std::string_view::npos);
    io::keep_frame(frame.data(), frame.size());
    open.pop_back();
  };
  for (int round = 0; round < 3; ++round) {
    while (open.size() < 1000) {  // More than a thread keeps.
      const std::size_t bytes = 1 + random() % 5000;
      const auto& [frame, mark] =
          open.emplace_back(std::span(static_cast<char*>(io::take_frame(bytes)), bytes), static_cast<char>(random()));
      std::ranges::fill(frame, mark);
      if (random() % 3 == 0) end_one();
    }
    while (!open.empty()) end_one();
  }
}

}  // namespace
}  // namespace kvroute
