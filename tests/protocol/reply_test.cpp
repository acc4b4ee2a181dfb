#include "engine/protocol/stream_decoder.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

StreamDecoder decoded(Api api, std::string_view bytes) {
  StreamDecoder decoder(api);
  decoder.buffer() = bytes;
  decoder.decode();
  return decoder;
}

Usage usage_of(Api api, std::string_view reply) {
  WholeReplyDecoder decoder(api);
  decoder.take(reply);
  return decoder.facts().usage;
}

template <class Take>
void in_random_pieces(std::string_view bytes, Take take) {
  while (!bytes.empty()) {
    const std::string_view piece =
        bytes.substr(0, static_cast<std::size_t>(any_below(bytes.size() < 300 ? 9 : 3000, 1)));
    take(piece);
    bytes.remove_prefix(piece.size());
  }
}

TEST(StreamDecoder, gives_whole_events_and_their_usage_wherever_the_stream_is_cut) {
  check_property([] {
    const std::string end = any_below(2) == 0 ? "\n" : "\r\n", blank = end + end;
    const std::string stream = ": hi" + blank + R"(data: {"choices":[{"delta":{"content":")" +
                               std::string(static_cast<std::size_t>(any_below(9000, 1)), 'x') + R"("}}]})" + blank +
                               R"(data:{"choices":[],"usage":{"prompt_tokens": 1234,)" + end +
                               R"(data: "prompt_tokens_details":{"cached_tokens":56}}})" + blank + "data: [DONE]" +
                               blank;
    StreamDecoder decoder(Api::chat);
    std::string relayed;
    in_random_pieces(stream, [&](std::string_view piece) {
      decoder.buffer() += piece;
      decoder.decode();
      relayed += decoder.events();
      decoder.drop_events();
      RC_ASSERT(relayed.empty() || relayed.ends_with(blank));
    });
    RC_ASSERT(relayed == stream && decoder.has_ended() && decoder.token_events() == 1U);
    RC_ASSERT(decoder.facts().usage.prompt_tokens.value_or(0) == 1234U);
    RC_ASSERT(decoder.facts().usage.cached_tokens.value_or(0) == 56U);
  });
}

TEST(StreamDecoder, tells_openings_from_tokens) {
  const std::vector<std::tuple<Api, std::string, unsigned>> events = {
      {Api::chat, R"({"choices":[{"delta":{"role":"assistant","content":null,"tool_calls":[]}}],"prompt_progress":{}})",
       0},
      {Api::chat, R"({"choices":[{"delta":{"role":"assistant","reasoning":"a"}}]})", 1},
      {Api::chat, R"({"choices":[{"delta":{"tool_calls":[{"index":0}]}}]})", 1},
      {Api::chat, R"({"choices":[{"delta":{"content":""},"finish_reason":"stop"}]})", 1},
      {Api::completions, R"({"content":"","prompt_progress":{"total":9}})", 0},
      {Api::completions, R"({"choices":[{"text":"a"}]})", 1},
      {Api::responses, R"({"type":"response.output_item.added","item":{"type":"reasoning"}})", 0},
      {Api::responses, R"({"type":"response.output_item.added","item":{"type":"function_call"}})", 1},
      {Api::responses, R"({"type":"response.reasoning_text.delta"})", 1},
      {Api::messages, R"({"type":"ping"})", 0},
      {Api::messages, R"({"type":"content_block_start","content_block":{"type":"tool_use"}})", 1},
      {Api::generate, R"({"text":"a"})", 1},
      {Api::other, "not JSON", 1}};
  for (const auto& [api, data, tokens] : events)
    EXPECT_EQ(decoded(api, "data: " + data + "\n\n").token_events(), tokens) << data;
}

TEST(StreamDecoder, reads_each_engines_errors_and_never_a_models_words) {
  const std::vector<std::tuple<Api, std::string, unsigned>> events = {
      {Api::chat, R"(data: {"error":{"code":400}})", 400},
      {Api::chat, R"(data: {"object":"error","code":503})", 503},
      {Api::chat, R"(data: {"error":"Unknown"})", 500},
      {Api::chat, R"(error: {"code":"400"})", 400},
      {Api::messages, "event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}", 503},
      {Api::messages, "event: error\ndata: oops", 500},
      {Api::responses, R"(data: {"type":"response.failed","response":{"error":{"code":"invalid_prompt"}}})", 400},
      {Api::responses, R"(data: {"type":"response.created","response":{"error":null}})", 0},
      {Api::chat, R"(data: {"error":null,"choices":[{"delta":{"content":"{\"error\":{}}"}}]})", 0}};
  for (const auto& [api, event, status] : events)
    EXPECT_EQ(decoded(api, event + "\n\n").error().value_or(StreamError{0}).status, status) << event;
}

TEST(StreamDecoder, a_last_event_may_lack_its_blank_line_but_not_its_end) {
  EXPECT_TRUE(decoded(Api::chat, "data: {}\n\ndata: [DONE]\n").decode_end(false));
  EXPECT_TRUE(decoded(Api::chat, "data: {}").decode_end(true));
  EXPECT_FALSE(decoded(Api::chat, "data: {}").decode_end(false));
  EXPECT_FALSE(decoded(Api::chat, "data: {}\n\ndata: {\"a").decode_end(true));
}

TEST(WholeReplyDecoder, finds_usage_wherever_the_reply_is_cut) {
  check_property([] {
    const std::string noise = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("\"\\{}[],: a")));
    const Json reply = {{noise, {{"usage", {{"prompt_tokens", 1}}}, {"text", noise}}},
                        {"usage", {{"note", noise}, {"prompt_tokens", 1234}}},
                        {"after", std::string(static_cast<std::size_t>(any_below(9000)), '"')}};
    WholeReplyDecoder decoder(Api::chat);
    in_random_pieces(to_pretty_text(reply), [&](std::string_view piece) { decoder.take(piece); });
    RC_ASSERT(decoder.facts().usage.prompt_tokens.value_or(0) == 1234U);
  });
}

TEST(WholeReplyDecoder, reads_each_engines_counts_and_timings) {
  EXPECT_FALSE(usage_of(Api::chat, R"({"usage":{"prompt_tokens":9,"prompt_tokens_details":null}})").cached_tokens);
  EXPECT_FALSE(usage_of(Api::chat, R"({"content":"\"usage\":{\"prompt_tokens\": 5}"})").prompt_tokens);
  EXPECT_EQ(usage_of(Api::messages, R"({"usage":{"input_tokens":9,"cache_creation_input_tokens":2000}})").prompt_tokens,
            2009);
  const Usage llama = usage_of(Api::completions, R"({"timings":{"cache_n":90,"prompt_n":10,"prompt_ms":500}})");
  EXPECT_EQ(std::tie(llama.prompt_tokens, llama.cached_tokens, llama.prefill_s), std::tuple(100, 90, 0.5));
  const Usage vllm = usage_of(Api::responses, R"({"metrics":{"time_to_first_token_ms":250,"queue_time_ms":125}})");
  EXPECT_EQ(std::tie(vllm.prefill_s, vllm.queue_s), std::tuple(0.25, 0.125));
}

}  // namespace
}  // namespace kvroute
