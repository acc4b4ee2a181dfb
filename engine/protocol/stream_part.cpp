#include "engine/protocol/stream_part.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "engine/protocol/json_body.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kComparedBytes = 32;

// Inside a JSON string the quote after the name would be escaped, so no text can be mistaken for these members.
void append_without_ids(std::string& out, std::string_view json) {
  constexpr std::string_view kName = R"(token_ids":)";
  for (std::size_t at = json.find(kName); at != std::string_view::npos; at = json.find(kName)) {
    out.append(json.substr(0, at + kName.size()));
    json.remove_prefix(at + kName.size());
    if (!json.starts_with('[') && !json.starts_with(" [")) continue;
    out += "null";
    json.remove_prefix(std::min(json.find(']'), json.size() - 1) + 1);
  }
  out.append(json);
}

bool has_more_than_text(const JsonValue& delta) {
  if (!delta.is_object()) return false;
  const simdjson::dom::object members = delta.get_object().value_unsafe();
  for (const auto [key, value] : members) {
    if (!is_empty(value) && !is_among(key, {"role", "content"})) return true;
  }
  return false;
}

// A chunk usually has one token, and a token hardly ever has two words.
std::uint32_t fewest_tokens_in(std::string_view text) {
  return text.empty() ? 0 : std::max(static_cast<std::uint32_t>(split(text, ' ').size()), 1U);
}

std::uint32_t append_ids(std::vector<std::uint32_t>& ids, const JsonValue& list) {
  const std::size_t before = ids.size();
  for_each_item(list, [&](const JsonValue& id) { ids.push_back(count_of(id).value_or(0)); });
  return static_cast<std::uint32_t>(ids.size() - before);
}

// Enough of a text's start to tell it from a refrain.
std::string_view head_of(std::string_view text) {
  std::size_t bytes = kComparedBytes;
  while (bytes < text.size() && text.find(text.substr(0, bytes), 1) != std::string_view::npos) bytes *= 2;
  return trim(text.substr(0, bytes));
}

}  // namespace

struct StreamPart::Chunk {
  JsonValue root;
  JsonValue choice = root["choices"].at(0);
  std::string_view text = text_of(either(choice["delta"]["content"], choice["text"]));
  std::string_view finish_reason = text_of(choice["finish_reason"]);
};

StreamPart::StreamPart(const Continuable& request, const Transcript& earlier, bool is_first, bool got_ids)
    : request_(request),
      earlier_(earlier),
      is_first_(is_first),
      is_exact_(got_ids),
      blank_(std::string_view(earlier.text).substr(earlier.stem().size())),
      head_(request.api == Api::chat ? head_of(trim(earlier.text)) : "") {}

// A text that repeats itself anyway, as in a loop, has its start more than twice.
void StreamPart::judge_start(bool has_ended) {
  const std::string_view text = trim(own_.text);
  const bool goes_by_ids = is_exact_ && own_.prompt_tokens;
  const bool may_match = !goes_by_ids && is_kept_ && (text.starts_with(head_) || head_.starts_with(text));
  if (may_match && !has_ended && text.size() < head_.size()) return;
  if (may_match && text.size() >= head_.size()) {
    const std::string joined = earlier_.text + own_.text;
    const std::size_t second = joined.find(head_, joined.find(head_) + 1);
    const bool is_loop = joined.find(head_, second + 1) != std::string::npos;
    if (!is_loop && !has_ended && text.size() < head_.size() + kComparedBytes) return;
    is_cut_ = has_begun_again_ = !is_loop;
  }
  head_ = {};
}

// The engine looks for stop strings only in what it has written itself, so it would write on past this one.
bool StreamPart::has_stop_across_seam(std::size_t new_bytes) const {
  return std::ranges::any_of(request_.stops, [&](const std::string& stop) {
    if (new_bytes == 0 || own_.text.size() - new_bytes + 1 >= stop.size()) return false;
    const std::size_t reach = stop.size() - 1, tail = std::min(reach, earlier_.text.size());
    return (earlier_.text.substr(earlier_.text.size() - tail) + own_.text.substr(0, reach)).find(stop) !=
           std::string::npos;
  });
}

void StreamPart::stop_keeping() {
  is_kept_ = false;
  own_.text = std::string();
  own_.text.shrink_to_fit();
  own_.ids = std::vector<std::uint32_t>();
}

void StreamPart::take(std::string_view event, const std::optional<std::string>& data, const StreamError* error) {
  is_cut_ = is_cut_ || (error != nullptr && is_kept_ && has_text_ && !error->is_clients_fault());
  if (is_cut_) return;
  if (error != nullptr) stop_keeping();
  if (is_on_trial() && (error != nullptr || data == "[DONE]")) judge_start(true);
  if (error != nullptr || !data || *data == "[DONE]") {
    output_.append(event);
    return;
  }
  const JsonBody json(*data);
  if (json.error()) {
    stop_keeping();
    output_.append(event);
    return;
  }
  const Chunk chunk{json.root()};
  const std::string_view text = keep(chunk);
  if (!is_first_ && is_kept_ && has_stop_across_seam(text.size())) {
    is_cut_ = true;
    head_ = {};
    return stop_keeping();
  }
  if (is_on_trial()) judge_start(!chunk.finish_reason.empty());
  if (is_first_ && request_.asks_for_ids) {
    output_.append(event);
  } else if (is_first_) {
    append_without_ids(output_, event);
  } else if (!text.empty() || !chunk.finish_reason.empty() || !is_given(chunk.choice) ||
             has_more_than_text(chunk.choice["delta"]) ||
             (request_.asks_for_ids && is_given(chunk.choice["token_ids"]))) {
    append_as_continuation(*data, text);
  }
}

std::string_view StreamPart::keep(const Chunk& chunk) {
  if (own_.id.empty()) {
    own_.id = text_of(chunk.root["id"]);
    own_.model = text_of(chunk.root["model"]);
    own_.created = count_of(chunk.root["created"]).value_or(0);
  }
  const JsonValue prompt = either(chunk.root["prompt_token_ids"], chunk.choice["prompt_token_ids"]);
  if (prompt.is_array() && !own_.prompt_tokens && is_kept_) {
    own_.prompt_tokens = append_ids(own_.ids, prompt);
    is_exact_ = is_exact_ && own_.ids == earlier_.ids;
  }
  own_.has_finish_reason = own_.has_finish_reason || !chunk.finish_reason.empty();
  own_.has_usage = own_.has_finish_reason && is_given(chunk.root["usage"]);
  const std::string_view text = without_repetition(chunk.text);
  if (has_more_than_text(chunk.choice["delta"]) || is_given(chunk.root["choices"].at(1)) ||
      (!is_given(chunk.root["choices"]) && is_given(chunk.root["content"])))
    stop_keeping();
  if (!is_kept_) return text;

  const std::uint32_t count = append_ids(own_.ids, chunk.choice["token_ids"]);
  silent_tokens_ += count;
  if (chunk.text.empty() && chunk.finish_reason.empty()) return text;
  const std::uint32_t tokens = silent_tokens_ != 0 ? std::exchange(silent_tokens_, 0) : fewest_tokens_in(chunk.text);
  own_.text.append(text);
  own_.tokens += tokens;
  own_.blank_tokens =
      chunk.text.find_first_not_of(" \t\r\n") == std::string_view::npos ? own_.blank_tokens + tokens : 0;
  written_ids_ = own_.ids.size();
  // Of several ids in one chunk, the last may be half of a character. Given that, vLLM would write out the whole
  // prompt.
  ends_on_character_ = count == 1;
  has_text_ = true;
  return text;
}

std::string_view StreamPart::without_repetition(std::string_view text) {
  if (is_exact_ || text.empty()) return text;
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(text, blank_).in1 - text.begin());
  blank_ = same == text.size() ? blank_.substr(same) : "";
  return text.substr(same);
}

void StreamPart::append_as_continuation(const std::string& data, std::string_view text) {
  std::string plain;
  if (!request_.asks_for_ids) append_without_ids(plain, data);
  Json chunk = try_parse_json(request_.asks_for_ids ? data : plain);
  if (!chunk.is_object()) return;
  if (chunk.contains("id")) chunk["id"] = earlier_.id;
  if (chunk.contains("created")) chunk["created"] = earlier_.created;
  if (const Json& choices = member(chunk, "choices");
      choices.is_array() && !choices.empty() && choices[0].is_object()) {
    Json& choice = chunk["choices"][0];
    choice.erase("prompt_token_ids");
    if (member(choice, "text").is_string()) choice["text"] = text;
    if (member(member(choice, "delta"), "content").is_string()) choice["delta"]["content"] = text;
    if (member(choice, "delta").is_object()) choice["delta"].erase("role");
  }
  const Json& counted = member(chunk, "usage");
  if (member(counted, "prompt_tokens").is_number_unsigned() &&
      member(counted, "completion_tokens").is_number_unsigned()) {
    Json& usage = chunk["usage"];
    const auto read = usage["prompt_tokens"].get<std::uint64_t>();
    const std::uint64_t prompt =
        earlier_.prompt_tokens.value_or(read - std::min<std::uint64_t>(read, earlier_tokens()));
    const std::uint64_t written = usage["completion_tokens"].get<std::uint64_t>() + earlier_tokens();
    usage["prompt_tokens"] = prompt;
    usage["completion_tokens"] = written;
    usage["total_tokens"] = prompt + written;
    if (member(member(usage, "prompt_tokens_details"), "cached_tokens") > prompt)
      usage["prompt_tokens_details"]["cached_tokens"] = prompt;
  }
  output_.append("data: ").append(to_text(chunk)).append("\n\n");
}

Transcript StreamPart::whole() const {
  if (!is_first_ && !has_text_) return earlier_;
  Transcript whole = own_;
  whole.ids.resize(written_ids_);
  const bool is_level = is_exact_ || blank_.empty();  // The worker has come as far as the client.
  if (!own_.prompt_tokens || !request_.allows_ids || !ends_on_character_ || !is_level) whole.ids.clear();
  if (is_first_) return whole;
  std::tie(whole.id, whole.model, whole.created, whole.prompt_tokens) =
      std::tie(earlier_.id, earlier_.model, earlier_.created, earlier_.prompt_tokens);
  whole.text.insert(0, earlier_.text);
  whole.tokens += earlier_tokens();
  if (is_exact_ && own_.blank_tokens == own_.tokens) whole.blank_tokens += earlier_.blank_tokens;
  return whole;
}

}  // namespace kvroute
