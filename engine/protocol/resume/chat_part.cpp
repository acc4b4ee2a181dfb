// A part of a Chat or Completions stream. vLLM is asked for token ids there, which the client does not get.
#include <nlohmann/json.hpp>

#include "engine/protocol/resume/stream_part.hpp"
#include "engine/protocol/stream_event.hpp"

namespace kvroute {
namespace {

using Ids = std::vector<std::uint32_t>;

// Inside a JSON string the quote after the name would be escaped, so no text can be mistaken for these members.
void append_without_ids(std::string& out, std::string_view json) {
  constexpr std::string_view kName = R"(token_ids":)";
  const auto find_name = [&] {
    const void* found = memmem(json.data(), json.size(), kName.data(), kName.size());
    return found == nullptr ? 0
                            : static_cast<std::size_t>(static_cast<const char*>(found) - json.data()) + kName.size();
  };
  for (std::size_t end = find_name(); end != 0; end = find_name()) {
    out.append(json.substr(0, end));
    json.remove_prefix(end);
    if (!json.starts_with('[') && !json.starts_with(" [")) continue;
    out += "null";
    json.remove_prefix(std::min(json.find(']'), json.size() - 1) + 1);
  }
  out.append(json);
}

void append_ids(Ids& ids, const JsonValue& list) {
  for_each_item(list, [&](const JsonValue& id) { ids.push_back(count_of(id).value_or(0)); });
}

struct Chunk {
  explicit Chunk(const JsonValue& root) {
    const JsonValue choices = root["choices"];
    is_foreign = is_given(choices) ? is_given(choices.at(1)) : is_given(root["content"]);
    const JsonValue choice = choices.at(0);
    has_choice = choice.is_object();
    if (!has_choice) return;
    const simdjson::dom::object members = choice.get_object().value_unsafe();
    for (const auto [key, value] : members) {
      if (key == "delta" && value.is_object()) read_delta(value.get_object().value_unsafe());
      if (key == "text") text = text_of(value);
      if (key == "finish_reason") is_last = !text_of(value).empty();
      if (key == "token_ids") ids = present(value);
    }
  }

  void read_delta(simdjson::dom::object delta) {
    for (const auto [key, value] : delta) {
      if (key == "content") {
        text = text_of(value);
      } else if (key == "role" || is_empty(value)) {
        continue;
      } else if (key == "reasoning" || key == "reasoning_content") {
        reasoning = text_of(value);
      } else if (key == "tool_calls" || key == "function_call") {
        has_call = true;
      } else {
        is_foreign = true;
      }
    }
  }

  std::string_view reasoning, text;
  JsonValue ids;
  bool has_choice = false, has_call = false, is_last = false;
  bool is_foreign = false;  // It has something that cannot be continued.
};

class ChatPart final : public StreamPart {
 public:
  explicit ChatPart(const Origin& origin) : StreamPart(origin) {
    if (!goes_by(Seam::Way::by_ids)) so_far().reply_ids.clear();
  }

 private:
  void read(const StreamEvent& event) override {
    if (event.is_done) {
      take_end(static_cast<std::uint32_t>(silent_ids_.size()));
      if (is_cut()) return;
      release();
      output().append(event.text);
      return;
    }
    const Chunk chunk(event.root);
    const bool is_opening = !std::exchange(has_opened_, true);
    if (is_opening) read_opening(event.root);
    if (chunk.is_foreign) stop_keeping();
    if (!silent_ids_.empty()) take_marker();
    append_ids(silent_ids_, chunk.ids);
    // The first part's chunks go out as they are, so the words in a call's first one are held with it.
    is_in_call_ = is_in_call_ || (chunk.has_call && is_first());
    const bool has_words = !is_in_call_ && !(chunk.reasoning.empty() && chunk.text.empty());
    if (has_words) read_words(event, chunk);
    if (chunk.has_call) take_call();
    is_in_call_ = is_in_call_ || chunk.has_call;
    if (chunk.is_last) read_finish();
    if (is_cut()) return;
    if (so_far().has_finish_reason) so_far().has_usage = !event.hides_usage && is_given(event.root["usage"]);

    if (is_first()) {
      if (has_words || chunk.is_last) release();
      std::string& out = has_words || so_far().has_finish_reason || (is_opening && !is_in_call_) ? output() : held();
      so_far().has_role = so_far().has_role || &out == &output();
      if (!request().asks_for_ids) return append_without_ids(out, event.text);
      out.append(event.text);
      return;
    }
    write_rest(event, chunk, has_words);
  }

  void read_opening(const JsonValue& root) {
    const JsonValue list = either(root["prompt_token_ids"], root["choices"].at(0)["prompt_token_ids"]);
    std::optional<std::uint32_t> size;
    if (list.is_array()) size = list.get_array().value_unsafe().size();
    take_prompt_size(size);
    Transcript& all = so_far();
    has_all_ids_ = size && !goes_by(Seam::Way::by_text) && (given() == 0 || all.reply_ids.size() == given());
    if (!is_first()) return;
    all.id = text_of(root["id"]);
    all.model = text_of(root["model"]);
    all.created = count_of(root["created"]).value_or(0);
    all.prompt_ids.reserve(size.value_or(0));
    append_ids(all.prompt_ids, list);
  }

  void read_words(const StreamEvent& event, const Chunk& chunk) {
    const auto tokens = static_cast<std::uint32_t>(silent_ids_.size());
    std::string_view reasoning, text;
    if (chunk.text.empty()) {
      reasoning = take_words(Channel::reasoning, chunk.reasoning, tokens);
    } else if (chunk.reasoning.empty()) {
      text = take_words(Channel::text, chunk.text, tokens);
    } else {
      reasoning = take_words(Channel::reasoning, chunk.reasoning, 1);
      text = take_words(Channel::text, chunk.text, std::max(tokens, 2U) - 1);
    }
    if (is_kept()) keep_ids(chunk);
    silent_ids_.clear();
    if (is_first() || (reasoning.empty() && text.empty())) return;
    release();
    if (chunk.is_last && !chunk.has_call) {
      last_words_ = {std::string(reasoning), std::string(text)};
      return;
    }
    Json reworded = as_continuation(event);
    Json& choice = reworded["choices"][0];
    set_words(choice, reasoning, text);
    choice["finish_reason"] = nullptr;
    if (member(choice, "delta").is_object()) {
      for (const char* key : {"tool_calls", "function_call"}) choice["delta"].erase(key);
    }
    append_chunk(output(), reworded);
    so_far().has_role = true;
  }

  void keep_ids(const Chunk& chunk) {
    Transcript& all = so_far();
    all.reply_ids.insert(all.reply_ids.end(), silent_ids_.begin(), silent_ids_.end());
    // Of several ids in one chunk, the last may be half of a character. Given that, vLLM would write out the whole
    // prompt.
    all.ends_on_its_ids = has_all_ids_ && is_given(chunk.ids.at(0)) && !is_given(chunk.ids.at(1));
  }

  void read_finish() {
    const auto silent = static_cast<std::uint32_t>(silent_ids_.size());
    take_end(silent);
    if (is_cut()) return;
    if (!is_spent()) so_far().tokens += silent;
    so_far().has_finish_reason = true;
  }

  // What a later part's chunk has beside the words that have gone out.
  void write_rest(const StreamEvent& event, const Chunk& chunk, bool had_words) {
    const bool shows_ids = request().asks_for_ids && is_given(chunk.ids) && !had_words && !is_spent();
    if (chunk.has_choice && !is_in_call_ && !chunk.is_last && !chunk.is_foreign && !shows_ids) return;
    if (chunk.is_foreign && had_words && !chunk.is_last) return;
    Json reworded = as_continuation(event);
    if (had_words) set_words(reworded["choices"][0], last_words_.first, last_words_.second);
    if (chunk.is_last) release();
    append_chunk(so_far().has_finish_reason ? output() : held(), reworded);
  }

  Json as_continuation(const StreamEvent& event) {
    std::string plain;
    if (!request().asks_for_ids) append_without_ids(plain, event.data);
    Json chunk = try_parse_json(request().asks_for_ids ? event.data : plain);
    if (!chunk.is_object()) chunk = Json::object();
    if (chunk.contains("id")) chunk["id"] = so_far().id;
    if (chunk.contains("created")) chunk["created"] = so_far().created;
    chunk.erase("prompt_token_ids");
    if (const Json& choices = member(chunk, "choices");
        choices.is_array() && !choices.empty() && choices[0].is_object()) {
      Json& choice = chunk["choices"][0];
      choice.erase("prompt_token_ids");
      if (member(choice, "delta").is_object()) choice["delta"].erase("role");
      if (member(choice, "delta").is_object() && !so_far().has_role && !std::exchange(has_written_role_, true))
        choice["delta"]["role"] = "assistant";
    }
    if (event.hides_usage) chunk["usage"] = nullptr;
    if (member(chunk, "usage").is_object()) mend_usage(chunk["usage"], "prompt", "completion");
    return chunk;
  }

  static void set_words(Json& choice, std::string_view reasoning, std::string_view text) {
    if (member(choice, "text").is_string()) choice["text"] = text;
    for (const std::string_view key : {"content", "reasoning", "reasoning_content"}) {
      if (member(member(choice, "delta"), key).is_string()) choice["delta"][key] = key == "content" ? text : reasoning;
    }
  }

  static void append_chunk(std::string& out, const Json& chunk) {
    out.append("data: ").append(to_text(chunk)).append("\n\n");
  }

  Ids silent_ids_;                                  // Those that have come since the last words.
  std::pair<std::string, std::string> last_words_;  // The reasoning and the text that go out with the finish reason.
  bool has_opened_ = false;
  bool has_written_role_ = false;
  bool has_all_ids_ = false;
  bool is_in_call_ = false;
};

}  // namespace

std::unique_ptr<StreamPart> make_chat_part(const StreamPart::Origin& origin) {
  return std::make_unique<ChatPart>(origin);
}

}  // namespace kvroute
