// Templates differ in what they render first: the system text, the tools, or the first user message. So each of the
// three gets the marker. Of repeated keys all are marked, whichever an engine takes.
#include "engine/protocol/prompt_marker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/protocol/billing_block.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

// The last, as engines read it.
std::string_view value_at(const std::vector<JsonMember>& members, std::string_view key) {
  const auto found = std::ranges::find(members.rbegin(), members.rend(), key, &JsonMember::key);
  return found == members.rend() ? std::string_view() : found->value;
}

class PromptMarker {
 public:
  PromptMarker(std::string_view body, std::string_view marker) : body_(body), marker_(marker), splices_(body) {}

  std::optional<std::string> run() {
    bool has_prompt = false, is_all_marked = true;
    for (const auto& [key, value] : members_of(body_)) {
      if (value == "null") continue;
      if (key == "system") mark_system(value);
      if (key == "instructions") mark_text(value);
      if (key == "tools") mark_first_tool(value);
      if (key != "messages" && key != "input" && key != "prompt") continue;
      has_prompt = true;
      const bool is_marked = key == "prompt"
                                 ? mark_prompts(value)
                                 : mark_text(value) || mark_messages(value, key == "input" ? "input_text" : "text");
      is_all_marked = is_all_marked && is_marked;
    }
    return has_prompt && is_all_marked ? std::optional(splices_.apply()) : std::nullopt;
  }

 private:
  bool mark_text(std::string_view value) {
    if (value.starts_with('"')) splices_.put_first(value, fmt::format("{}\\n", marker_));
    return value.starts_with('"');
  }

  void add_first_item(std::string_view list, const std::string& item) {
    splices_.put_first(list, items_of(list, 1).empty() ? item : item + ",");
  }

  std::string text_part(std::string_view type) const {
    return fmt::format(R"({{"type":"{}","text":"{}\n"}})", type, marker_);
  }

  void mark_content(std::string_view content, std::string_view part_type) {
    if (!mark_text(content) && content.starts_with('[')) add_first_item(content, text_part(part_type));
  }

  // Engines look for the billing block only at the very start, so the marker takes its place.
  void mark_system(std::string_view system) {
    const std::vector<std::string_view> first = items_of(system, 1);
    if (first.empty() || !is_billing_block(first[0])) return mark_content(system, "text");
    splices_.replace(first[0], text_part("text"));
  }

  void mark_first_tool(std::string_view tools) {
    for (std::string_view tool : items_of(tools, 1)) {
      if (const std::string_view inner = value_at(members_of(tool), "function"); !inner.empty()) tool = inner;
      const std::vector<JsonMember> members = members_of(tool);
      if (value_at(members, "parameters").empty() && value_at(members, "input_schema").empty()) return;
      if (value_at(members, "description").empty())
        splices_.put_first(tool, fmt::format(R"("description":"{}",)", marker_));
      for (const auto& [key, value] : members) {
        if (key == "description") mark_text(value);
      }
    }
  }

  bool mark_messages(std::string_view messages, std::string_view part_type) {
    bool is_first = true;
    for (const std::string_view message : items_of(messages)) {
      if (message.starts_with('[')) {  // One conversation of a batch.
        if (items_of(message, 1).empty() || items_of(message, 1).front().starts_with('{'))
          mark_messages(message, part_type);
        continue;
      }
      if (!message.starts_with('{')) return false;
      const std::vector<JsonMember> members = members_of(message);
      const std::string role = unquoted(value_at(members, "role"));
      // A template writes a role, a name or a call ahead of the content, and the client chooses those too.
      const bool opens_with_content =
          (role == "system" || role == "developer" || role == "user" || role == "assistant") &&
          value_at(members, "content").find_first_of("\"[") == 0 && value_at(members, "name").empty() &&
          (role != "assistant" || members.size() == 2);
      if (std::exchange(is_first, false) && !opens_with_content)
        add_first_item(messages, fmt::format(R"({{"role":"system","content":"{}"}})", marker_));
      for (const auto& [key, value] : members) {
        if (key == "content") mark_content(value, part_type);
      }
      if (role == "user") break;
    }
    return messages.starts_with('[');
  }

  // One text or a batch. llama.cpp also takes an object with the text and its media.
  bool mark_prompts(std::string_view prompt) {
    const auto mark_one = [this](std::string_view each) {
      return mark_text(each.starts_with('{') ? value_at(members_of(each), "prompt_string") : each);
    };
    return prompt.starts_with('[') ? std::ranges::all_of(items_of(prompt), mark_one) : mark_one(prompt);
  }

  std::string_view body_, marker_;
  Splices splices_;
};

}  // namespace

std::optional<std::string> with_marker(std::string_view body, std::string_view marker) {
  return PromptMarker(body, marker).run();
}

}  // namespace kvroute
