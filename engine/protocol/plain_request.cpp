#include "engine/protocol/plain_request.hpp"

#include <cmath>

#include "base/text.hpp"
#include "engine/protocol/json_body.hpp"

namespace kvroute {
namespace {

namespace dom = simdjson::dom;

constexpr std::size_t kMaxDroppedNames = 16;

void drop(PlainRequest& request, std::string_view what) {
  const std::string name = printable(what, 64);
  if (request.dropped.size() < kMaxDroppedNames && std::ranges::find(request.dropped, name) == request.dropped.end())
    request.dropped.push_back(name);
}

std::string_view string_in(dom::element object, std::string_view key) {
  dom::element value;
  return object[key].get(value) == simdjson::SUCCESS ? text_of(value) : std::string_view();
}

std::optional<double> number_of(dom::element value) {
  double number = 0;
  return value.get(number) == simdjson::SUCCESS ? number : parse_number(text_of(value));
}

// Text as it is, the text parts of a list on a line each, and anything else as JSON.
std::string content_text(dom::element content, PlainRequest& request) {
  if (content.is_string() || content.is_null()) return std::string(text_of(content));
  dom::array parts;
  if (content.get(parts) != simdjson::SUCCESS) return simdjson::minify(content);
  std::string text;
  for (const dom::element part : parts) {
    const std::string_view piece = part.is_string() ? text_of(part) : string_in(part, "text");
    if (!piece.empty()) text.append(text.empty() ? "" : "\n").append(piece);
    if (const std::string_view type = string_in(part, "type"); piece.empty() && !type.empty() && type != "text")
      drop(request, type);
  }
  return text;
}

void read_messages(dom::array messages, PlainRequest& request) {
  std::size_t count = 0;
  bool has_user = false;
  for (const dom::element message : messages) {
    if (!message.is_object()) continue;
    dom::element value;
    std::string text = message["content"].get(value) == simdjson::SUCCESS ? content_text(value, request) : "";
    if (message["tool_calls"].get(value) == simdjson::SUCCESS && !value.is_null())
      text.append(text.empty() ? "" : "\n").append(simdjson::minify(value));
    const std::string_view role = string_in(message, "role");
    request.conversation.append(count++ == 0 ? "" : "\n").append(role).append(": ").append(text);
    if (role != "user") continue;
    has_user = true;
    request.question = std::move(text);
  }
  request.has_history = has_user && count > 1;
  if (!has_user) request.question = request.conversation;
}

void read_plain_prompt(dom::element prompt, PlainRequest& request) {
  dom::array batch;
  if (prompt.get(batch) == simdjson::SUCCESS) {
    if (batch.size() == 0) return;
    if (batch.size() > 1) drop(request, "prompt[1:]");
    prompt = *batch.begin();
    request.is_token_ids = !prompt.is_string();
  }
  request.question = content_text(prompt, request);
}

void read_max_tokens(dom::element value, PlainRequest& request) {
  const std::optional<double> number = value.is_null() ? 0 : number_of(value);
  if (!number || std::fabs(*number) > 1e15) {
    request.max_tokens.reset();
  } else if (std::trunc(*number) != 0) {
    request.max_tokens = static_cast<std::int64_t>(*number);
  }
}

}  // namespace

PlainRequest read_plain_request(const std::string& body) {
  const JsonBody json(body);
  PlainRequest request;
  std::optional<dom::element> user_prompt, messages, prompt;
  for (const auto [key, value] : json.members()) {
    if (key == "user_prompt") {
      user_prompt = value;
    } else if (key == "messages") {
      messages = value;
    } else if (key == "prompt") {
      prompt = value;
    } else if (key == "max_tokens" || key == "max_completion_tokens") {
      read_max_tokens(value, request);
    } else if (key == "temperature") {
      request.temperature = number_of(value).value_or(-1) >= 0 ? *number_of(value) : 1;
    } else if (key == "top_p") {
      const double top_p = number_of(value).value_or(1);
      request.top_p = top_p > 0 && top_p <= 1 ? top_p : 1;
    } else if (key == "Request_type") {
      request.request_type = simdjson::minify(value);
    } else if (!value.is_null() && key != "model" && key != "stream" && key != "RAG" && key != "Injection_type" &&
               key != "knowledge_ids") {
      drop(request, key);
    }
  }
  request.is_chat = messages.has_value();
  if (user_prompt) {
    request.question = content_text(*user_prompt, request);
  } else if (dom::array list; messages && messages->get(list) == simdjson::SUCCESS) {
    read_messages(list, request);
  } else if (prompt && !messages) {
    read_plain_prompt(*prompt, request);
  }
  if (!request.has_history) request.conversation = request.question;
  return request;
}

}  // namespace kvroute
