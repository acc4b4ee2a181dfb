#include "engine/protocol/content_parts.hpp"

namespace kvroute {
namespace {

bool is_media(std::string_view type, simdjson::dom::object part) {
  if (!type.empty()) return names_media(type);
  for (const auto [key, value] : part) {
    if (names_media(key)) return true;
  }
  return false;
}

void write_part(const JsonValue& part, PromptWriter& out, PartWriter write_own_part) {
  const std::string_view type = text_of(part["type"]);
  if (write_own_part != nullptr && write_own_part(type, part, out)) return;
  const simdjson::dom::object members = part.get_object().value_unsafe();
  if (const JsonValue text = part["text"]; text.is_string()) {
    out.text(text);
  } else if (type == "thinking" || type == "refusal") {
    out.text(part[type]);
  } else if (is_media(type, members)) {
    out.media(part);
  } else {
    // A kind of part that is new to us. What it holds is the best guess at what is rendered.
    out.mark_unseen();
    for (const auto [key, value] : members) {
      if (!is_among(key, {"cache_control", "id", "status", "signature", "encrypted_content"}))
        write_content(present(value), out, write_own_part);
    }
  }
}

}  // namespace

bool names_media(std::string_view word) {
  const auto has = [word](std::string_view piece) { return word.find(piece) != std::string_view::npos; };
  return has("image") || has("audio") || has("video") || has("screenshot") ||
         is_among(word, {"file", "input_file", "document", "prompt_embeds"});
}

void write_content(const JsonValue& content, PromptWriter& out, PartWriter write_own_part) {
  if (content.is_array()) {
    for_each_item(content, [&](const JsonValue& part) { write_content(part, out, write_own_part); });
  } else if (content.is_object()) {
    write_part(content, out, write_own_part);
  } else {
    out.text(content);
  }
}

bool has_server_tools(const JsonValue& tools) {
  bool any = false;
  for_each_item(tools, [&](const JsonValue& tool) {
    const std::string_view type = text_of(tool["type"]);
    any = any || is_among(type, {"mcp", "code_interpreter", "container", "file_search", "web_search_preview"});
  });
  return any;
}

}  // namespace kvroute
