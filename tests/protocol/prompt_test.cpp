#include "engine/protocol/scan.hpp"
#include "engine/protocol/string_end.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

Request scanned(const std::string& body) { return std::get<Scan>(scan_body(body, {}, {16})).request; }

std::size_t shared_blocks(const std::string& a, const std::string& b) {
  const std::vector<std::uint64_t> first = scanned(a).prompt.blocks;
  const std::vector<std::uint64_t> second = scanned(b).prompt.blocks;
  return static_cast<std::size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
}

TEST(Prompt, is_the_same_whatever_its_spelling) {
  const Prompt plain =
      scanned(
          R"({"model":"m","tools":[{"a":1,"b":"x"}],"messages":[{"role":"user","content":"café / au lait, please"},)"
          R"({"role":"assistant","tool_calls":[{"id":"1","function":{"name":"f"}}]}]})")
          .prompt;
  const Prompt odd =
      scanned(
          R"({ "messages": [ {"content":[{"type":"text","text":"caf\u00e9 \/ au lait, please"}], "name":null, "role":"user"},)"
          R"({"tool_calls":[{"function":{"name":"f"},"id":"1"}],"content":null,"role":"assistant"}], "temperature":1, "tools":[{"b":"x","a":1.0}], "model":"m"})")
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
      const auto result = scan_body(R"({"messages":[{")" + key + R"(":")" + text + R"("}]})", {}, {16});
      return result.index() == 0 ? std::get<Scan>(result).request.prompt.blocks : std::vector<std::uint64_t>();
    };
    const std::vector<std::uint64_t> parsed = scan("\\u0063ontent", texts[0]);
    RC_ASSERT(!parsed.empty() && scan("content", texts[0]) == parsed && scan("content", texts[1]) == parsed);
    texts[1].insert(any_below(static_cast<int>(texts[1].size()) + 1), any_of(kFlaws));
    RC_ASSERT(scan("content", texts[1]) == scan("\\u0063ontent", texts[1]));
    RC_ASSERT((find_string_end(texts[1] + '"') == find_string_end_portably(texts[1] + '"')));
  });
}

TEST(Prompt, a_strings_end_is_found_behind_any_row_of_backslashes_at_any_place) {
  for (std::size_t place = 0; place < 130; ++place) {
    for (std::size_t row = 0; row < 70; ++row) {
      const std::string text = std::string(place, 'x') + std::string(row, '\\') + "\"y\"";
      ASSERT_EQ(find_string_end(text).value().size, place + row + (row % 2 == 0 ? 0 : 2)) << place << " " << row;
    }
  }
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

const std::string kLarge(40'000, 'x');

Prompt prompt_in(Api api, const std::string& members) {
  return std::get<Scan>(scan_body("{" + members + "}", {.api = api})).request.prompt;
}

std::string message_with(const std::string& block) {
  return R"("messages":[{"role":"user","content":[)" + block + "]}]";
}
std::string input_with(const std::string& item) { return R"("input":[)" + item + "]"; }

TEST(Dialects, text_counts_at_any_depth) {
  const std::string text = '"' + kLarge + '"';
  const std::vector<std::pair<Api, std::string>> bodies = {
      {Api::messages, message_with(R"({"type":"tool_result","content":)" + text + "}")},
      {Api::messages, message_with(R"({"type":"tool_result","content":[{"type":"text","text":)" + text + "}]}")},
      {Api::messages, message_with(R"({"type":"tool_use","name":"f","input":{"edits":[{"new":)" + text + "}]}}")},
      {Api::messages, message_with(R"({"type":"thinking","thinking":)" + text + R"(,"signature":)" + text + "}")},
      {Api::messages, R"("system":[{"type":"text","text":)" + text + "}]"},
      {Api::chat, R"("messages":[{"tool_calls":[{"function":{"arguments":)" + text + "}}]}]"},
      {Api::chat, R"("messages":[{"reasoning":)" + text + R"(,"reasoning_content":)" + text + "}]"},
      {Api::responses, input_with(R"({"type":"function_call_output","output":)" + text + "}")},
      {Api::responses, input_with(R"({"type":"custom_tool_call","input":)" + text + "}")},
      {Api::responses, input_with(R"({"type":"reasoning","content":[],"summary":[{"text":)" + text + "}]}")},
      {Api::generate, R"("input_ids":null,"text":)" + text},
      {Api::completions, R"("prompt":[)" + text + "]"}};
  for (const auto& [api, body] : bodies) {
    const Prompt prompt = prompt_in(api, body);
    EXPECT_NEAR(static_cast<double>(prompt.size), 40'000, 200) << body.substr(0, 90);
    EXPECT_FALSE(prompt.is_partly_unseen) << body.substr(0, 90);
  }
}

TEST(Dialects, an_image_is_an_image_at_any_depth) {
  const std::string data = '"' + std::string(800'000, 'A') + '"';
  const std::vector<std::pair<Api, std::string>> bodies = {
      {Api::responses,
       input_with(R"({"type":"function_call_output","output":[{"type":"input_image","image_url":)" + data + "}]}")},
      {Api::messages,
       message_with(R"({"type":"tool_result","content":[{"type":"image","source":{"data":)" + data + "}}]}")},
      {Api::messages, message_with(R"({"type":"new_kind","of":{"type":"image","source":{"data":)" + data + "}}}")},
      {Api::chat, message_with(R"({"image_url":)" + data + "}")},
      {Api::generate, R"("image_data":[)" + data + "]"}};
  for (const auto& [api, body] : bodies) {
    const Prompt prompt = prompt_in(api, body);
    EXPECT_NEAR(static_cast<double>(prompt.size), 576 * 4, 50) << body.substr(0, 90);
    EXPECT_TRUE(prompt.is_partly_unseen);
  }
}

TEST(Dialects, what_is_not_rendered_makes_no_difference) {
  const auto turn = [](const std::string& mark, const std::string& billing, const std::string& more) {
    return prompt_in(Api::messages, R"("system":[{"type":"text","text":"x-anthropic-billing-header: )" + billing +
                                        R"("},{"type":"text","text":"Be brief.")" + mark +
                                        R"(}],"tools":[{"name":"f")" + mark + "}]," +
                                        message_with(more + R"({"type":"image","source":{})" + mark +
                                                     R"(},{"type":"tool_result","content":"done")" + mark + "}"))
        .blocks;
  };
  EXPECT_EQ(turn("", "a", ""),
            turn(R"(,"cache_control":{"type":"ephemeral"})", kLarge, R"({"type":"redacted_thinking","data":"x"},)"));
  EXPECT_NE(prompt_in(Api::messages, R"("tools":[{"input_schema":{"cache_control":1}}])").blocks,
            prompt_in(Api::messages, R"("tools":[{"input_schema":{}}])").blocks);
  EXPECT_EQ(prompt_in(Api::responses, R"("input":"hi")").blocks,
            prompt_in(Api::responses, input_with(R"({"type":"message","id":"1","status":"completed","role":"user",)"
                                                 R"("content":[{"type":"input_text","text":"hi"}]})"))
                .blocks);
}

TEST(Dialects, equal_tools_behind_other_system_texts_are_no_hit) {
  const std::string tools = R"("tools":[{"description":")" + kLarge + R"("}],)";
  for (const auto& [api, start, end] :
       {std::tuple(Api::chat, R"("messages":[{"role":"system","content":")", R"("}])"),
        std::tuple(Api::messages, R"("system":")", "\""), std::tuple(Api::responses, R"("instructions":")", "\"")}) {
    EXPECT_NE(prompt_in(api, tools + start + "a" + end).blocks.at(0),
              prompt_in(api, tools + start + "b" + end).blocks.at(0));
  }
}

TEST(Dialects, what_changes_the_rendering_ends_all_credit) {
  const std::string prompt =
      message_with('"' + kLarge + '"') + R"(,"input":")" + kLarge + R"(","text":")" + kLarge + '"';
  const std::vector<std::tuple<Api, std::string, std::string>> settings = {
      {Api::chat, R"("reasoning_effort":")", "\","},
      {Api::chat, R"("chat_template_kwargs":{"mode":")", "\"},"},
      {Api::responses, R"("reasoning":{"effort":")", "\"},"},
      {Api::messages, R"("output_config":{"effort":")", "\"},"},
      {Api::messages, R"("thinking":{"type":")", "\"},"},
      {Api::generate, R"("image_data":")", "\","}};
  for (const auto& [api, start, end] : settings) {
    const auto first_block = [&, api = api, start = start, end = end](const char* value) {
      return prompt_in(api, std::string(start).append(value).append(end).append(prompt)).blocks.at(0);
    };
    EXPECT_EQ(first_block("a"), first_block("a"));
    EXPECT_NE(first_block("a"), first_block("b")) << start;
  }
}

TEST(Dialects, a_follow_up_continues_its_parent_unless_the_instructions_differ) {
  ResponseHistories histories;
  const auto scan = [&](const std::string& members) {
    return std::get<Scan>(scan_body("{" + members + "}", {.api = Api::responses}, {.histories = &histories}));
  };
  const Scan root = scan(R"("instructions":"a","input":")" + kLarge + '"');
  histories.add(hash64("resp_1"), root.request.prompt, root.ancestry.value(),
                {.prompt_tokens = 20'000, .output_tokens = 500});
  const std::string follow_up = R"("previous_response_id":"resp_1","input":"go on","instructions":)";
  const Prompt same = scan(follow_up + R"("a")").request.prompt, other = scan(follow_up + R"("b")").request.prompt;
  for (const Prompt& prompt : {same, other}) {
    EXPECT_NEAR(static_cast<double>(prompt.size), 41'000, 100);
    EXPECT_EQ(prompt.blocks.size(), (prompt.size + 255) / 256);
    EXPECT_TRUE(prompt.is_partly_unseen);
    EXPECT_EQ(prompt.opening, root.request.prompt.opening);
  }
  EXPECT_EQ(same.blocks.at(155), root.request.prompt.blocks.at(155));
  EXPECT_NE(other.blocks.at(0), root.request.prompt.blocks.at(0));
  EXPECT_FALSE(scan(R"("input":"hi","store":false)").ancestry);
}

}  // namespace
}  // namespace kvroute
