#include "bench/workload/trace_file.hpp"

#include "support.hpp"

namespace kvroute::bench {
namespace {

std::string line(int timestamp, const std::string& rest = R"("input_length":600,"output_length":5,"hash_ids":[1,2])") {
  return R"({"timestamp":)" + std::to_string(timestamp) + "," + rest + "}\r\n";
}

TEST(Trace, is_sorted_and_equal_times_are_spread) {
  const Workload trace = parse_trace("\xEF\xBB\xBF" + line(3000) + "\r\n" + line(1000) + line(3000) +
                                         line(1000, R"("x":{},"input_length":600.0,"output_length":0,"hash_ids":[1])"),
                                     "t", 512);
  std::vector<double> times;
  times.reserve(trace.requests.size());
  for (const TraceRequest& request : trace.requests) times.push_back(request.at_s);
  EXPECT_THAT(times, ElementsAre(0, 1, 2, 2));
  EXPECT_EQ(trace.requests[1].output_tokens, 1);
  EXPECT_THAT(trace.requests[1].blocks,
              ElementsAre(trace.requests[0].blocks[0], testing::Ne(trace.requests[0].blocks[1])));
}

TEST(Trace, a_turn_with_a_delay_follows_its_last_reply_and_adds_to_its_conversation) {
  const Workload trace =
      parse_trace(R"({"session_id":"a","timestamp":500,"input_length":1024,"output_length":100,"hash_ids":[1,2]}
      {"session_id":"a","delay":2000,"input_length":600,"output_length":100,"hash_ids":[3,4]}
      {"session_id":"b","timestamp":9500,"input_length":512,"output_length":100,"hash_ids":[1]}
      {"session_id":"b","delay":0,"input_length":1024,"output_length":1,"hash_ids":[1,2]})",
                  "t", 512);
  const std::vector<TraceRequest>& turns = trace.requests;
  EXPECT_EQ(std::tuple(turns[1].at_s, turns[1].input_tokens, turns[1].session), std::tuple(5, 1724, turns[0].session));
  EXPECT_EQ(turns[1].blocks[1], turns[0].blocks[1]);
  // This one repeats its conversation's blocks, so it is the whole prompt.
  EXPECT_EQ(std::tuple(turns[3].at_s, turns[3].input_tokens, turns[3].blocks), std::tuple(12, 1024, turns[0].blocks));
}

TEST(Trace, an_error_names_the_line_and_the_field) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{", "t: line 3: it is not a whole JSON object"},
      {line(-1), "t: line 3: timestamp must be"},
      {line(1, R"("output_length":5,"hash_ids":[])"), "line 3: input_length is missing"},
      {line(1, R"("input_length":1,"output_length":1.5,"hash_ids":[1])"),
       "line 3: output_length must be a whole number"},
      {line(1, R"("input_length":1,"output_length":1,"hash_ids":[null])"), "line 3: hash_ids[0] must be"},
      {line(1, R"("input_length":64,"output_length":1,"hash_ids":[1,2,3,4])"), "is --block-tokens right?"},
  };
  for (const auto& each : cases)
    EXPECT_THAT(input_error([&] { parse_trace(line(0) + "\n" + each.first, "t", 512); }), HasSubstr(each.second));
  EXPECT_THAT(input_error([] { parse_trace("\n", "t", 512); }), HasSubstr("no requests"));
}

std::string timed(double first, double gap, std::string_view more = "") {
  std::string text;
  for (int i = 0; i <= 40; ++i) {
    text += fmt::format(R"({{"timestamp":{:.3f},"input_length":1,"output_length":1,"hash_ids":[1]{}}})",
                        first + gap * i, more) +
            "\n";
  }
  return text;
}

TEST(TraceFile, TimesInSecondsAreReadAsSecondsOrAskedAbout) {
  const auto span_s = [](const std::string& text, TimeUnit unit = TimeUnit::unstated) {
    return parse_trace(text, "t", 512, unit).requests.back().at_s;
  };
  EXPECT_NEAR(span_s(timed(0, 250)), 10, 1e-3);
  EXPECT_NEAR(span_s(timed(1.7e12, 2)), 0.08, 1e-3);
  EXPECT_NEAR(span_s(timed(1.7e9, 0.25)), 10, 1e-3);
  EXPECT_NEAR(span_s(timed(61.114, 0.25, R"(,"chat_id":5,"parent_chat_id":-1)")), 10, 1e-3);
  EXPECT_THAT(input_error([&] { span_s(timed(0, 0.25)); }), HasSubstr("--time-unit s"));
  EXPECT_NEAR(span_s(timed(0, 0.25), TimeUnit::seconds), 10, 1e-3);
  EXPECT_NEAR(span_s(timed(0, 0.25), TimeUnit::milliseconds), 0.01, 1e-3);
}

}  // namespace
}  // namespace kvroute::bench
