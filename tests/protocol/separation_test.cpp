// The edits that keep one tenant's prompts and names from another's.
#include <nlohmann/json.hpp>

#include "engine/protocol/client_names.hpp"
#include "engine/protocol/prompt_marker.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

Json any_chat_message() {
  const std::string text = *rc::gen::element<std::string>("", "hi", "\"uuid\":\"x\"", "]}\\", "é\n");
  const Json picture = {{"type", "image_url"}, {"uuid", text}};
  const Json parts = Json::array({{{"type", "text"}, {"text", text}}, picture});
  return {{"role", *rc::gen::element<std::string>("system", "user", "assistant", "tool")},
          {"content", any_below(2) == 0 ? Json(text) : parts}};
}

Json any_chat() {
  Json body = {{"model", "m"}, {"messages", Json::array()}};
  for (int i = any_below(5, 1); i > 0; --i) body["messages"].push_back(any_chat_message());
  return body;
}

TEST(Separation, TheMarkerIsTheFirstTextOfAnyConversation) {
  check_property([] {
    const Json body = any_chat();
    const Json marked = parse_json(with_marker(body.dump(any_below(3) - 1), "[m]").value());
    const Json& content = marked["messages"][0]["content"];
    RC_ASSERT((content.is_string() ? content.get<std::string>() : text_at(content[0], "text")).starts_with("[m]"));
    RC_ASSERT(marked["messages"].size() - body["messages"].size() <= 1U);
  });
}

TEST(Separation, EveryUuidOfAPictureIsTaggedOnceAndNothingElseChanges) {
  check_property([] {
    Json body = any_chat();
    const std::string text = body.dump(any_below(3) - 1);
    const std::string tagged = find_client_names(text, "t-").tagged_body.value_or(text);
    for (Json& message : body["messages"]) {
      if (message["content"].is_array()) message["content"][1]["uuid"] = "t-" + text_at(message["content"][1], "uuid");
    }
    RC_ASSERT(to_text(parse_json(tagged)) == to_text(body));
    RC_ASSERT(!find_client_names(tagged, "t-").tagged_body);
  });
}

}  // namespace
}  // namespace kvroute
