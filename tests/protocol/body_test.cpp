#include "engine/protocol/rewrite.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

std::string rewritten(const std::string& body, Api api, std::string_view context) {
  return rewrite_body(body, std::get<Scan>(scan_body(body, {.api = api})), context, 1 << 20).value();
}

TEST(Scan, takes_valid_json_that_simdjson_alone_refuses) {
  for (const char* value : {R"("cut \ud83d")", R"("\ude00 \\ud83d \ud83d\ude00")", "18446744073709551616",
                            "-9223372036854775809", "1e400"}) {
    const auto scanned = scan_body(std::string(R"({"x":)") + value + R"(,"model":"m"})", {});
    ASSERT_TRUE(std::holds_alternative<Scan>(scanned)) << value;
    EXPECT_EQ(std::get<Scan>(scanned).request.model, "m");
  }
}

TEST(Scan, refuses_what_is_not_a_json_object) {
  for (const char* body :
       {"", "[]", "3", "{", R"({"a":01})", R"({"a":tru})", R"({"a":1}x)", "{\"a\":\"\xFF\"}", R"({"a":"\u12"})"}) {
    EXPECT_EQ(std::get<ApiError>(scan_body(body, {})).code, "invalid_json") << body;
  }
}

TEST(Scan, reads_the_limit_in_either_engines_sampling_params) {
  const auto scanned = [](const std::string& name, Api api) {
    return std::get<Scan>(scan_body(R"({"sampling_params":{")" + name + R"(":9000}})", {.api = api}));
  };
  EXPECT_EQ(scanned("max_new_tokens", Api::generate).sure_limit(), 9000);
  EXPECT_EQ(scanned("max_tokens", Api::other).request.max_tokens, 9000);
  EXPECT_EQ(scanned("max_tokens", Api::generate).sure_limit(), 0);
  // A small limit that the engine ignores must not hide a large one from a cap.
  EXPECT_EQ(scanned(R"(max_new_tokens":1,"max_tokens)", Api::other).limits, 2);
}

TEST(Rewrite, leaves_every_other_byte) {
  EXPECT_EQ(
      rewritten(R"( { "seed" : 1.50e3 ,"knowledge_ids":["a"], "messages": [ {"content":"\u00e9,}"} ],"R\u0041G":0} )",
                Api::chat, "A\n\"B\""),
      R"( { "seed" : 1.50e3 , "messages": [{"role":"system","content":"A\n\"B\""}, {"content":"\u00e9,}"} ]} )");
  EXPECT_EQ(rewritten(R"({"RAG":false,"messages":[ ]})", Api::chat, "A"),
            R"({"messages":[{"role":"system","content":"A"} ]})");
  EXPECT_EQ(rewritten(R"({"prompt":["a\\","\"b"],"RAG":0})", Api::completions, "K"),
            R"({"prompt":["K\na\\","K\n\"b"]})");
  EXPECT_EQ(rewritten(R"({"RAG":0})", Api::completions, ""), "{}");
}

TEST(Rewrite, agrees_with_editing_the_parsed_document) {
  check_property([] {
    const auto text = rc::gen::container<std::string>(rc::gen::elementOf(std::string("\"\\{}[],: \na")));
    Json body = Json::object();
    for (int i = any_below(4); i > 0; --i) body[*text] = {{*text, {*text, i}}};
    body["knowledge_ids"] = {*text};
    body["prompt"] = *text;
    if (any_below(2) == 0) body["Injection_type"] = *text;
    const std::string context = "k" + *text;

    const std::string result =
        rewritten(any_below(2) == 0 ? to_text(body) : to_pretty_text(body), Api::completions, context);
    body.erase("knowledge_ids");
    body.erase("Injection_type");
    body["prompt"] = context + "\n" + body["prompt"].get<std::string>();
    RC_ASSERT(to_text(parse_json(result)) == to_text(body));
  });
}

}  // namespace
}  // namespace kvroute
