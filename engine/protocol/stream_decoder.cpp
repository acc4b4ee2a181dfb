#include "engine/protocol/stream_decoder.hpp"

#include "base/text.hpp"
#include "engine/protocol/client_program.hpp"
#include "engine/protocol/dialect.hpp"
#include "engine/protocol/json_text.hpp"
#include "engine/protocol/stream_event.hpp"

namespace kvroute {
namespace {

// A large event must not leave its buffer behind for the rest of a long stream.
constexpr std::size_t kKeptBufferBytes = 16 << 10;
constexpr std::size_t kMaxMessageBytes = 4096;
// The last event of a CacheRoute Proxy. After a reply that is not streamed, it begins on that reply's own line.
constexpr std::string_view kProxyReport = "cacheroute_meta";

std::size_t line_end(std::string_view text, std::size_t from) {
  const auto is_break = [](char c) { return c == '\n' || c == '\r'; };
  return static_cast<std::size_t>(std::find_if(text.begin() + from, text.end(), is_break) - text.begin());
}

unsigned status_of(const JsonValue& error) {
  for (const char* key : {"code", "status_code", "status"}) {
    const double status = count_of(error[key]).value_or(0) + parse_number(text_of(error[key])).value_or(0);
    if (status >= 400 && status < 600) return static_cast<unsigned>(status);
  }
  for (const std::string_view word : {text_of(error["type"]), text_of(error["code"])}) {
    if (word.starts_with("invalid_") || word.find("image") != std::string_view::npos ||
        is_among(word, {"BadRequestError", "context_length_exceeded", "not_found_error", "request_too_large"}))
      return 400;
    if (is_among(word, {"rate_limit_error", "rate_limit_exceeded"})) return 429;
    if (word == "overloaded_error") return 503;
  }
  return 500;
}

// Inside a string the quote after the name would be escaped, and engines put this member after the choices.
std::string without_usage(std::string_view text) {
  constexpr std::string_view kName = R"("usage":)";
  const std::size_t name = text.rfind(kName);
  if (name == std::string_view::npos) return std::string(text);
  const std::size_t value = name + kName.size();
  return std::string(text.substr(0, value)).append("null").append(text.substr(member_end(text, value)));
}

}  // namespace

struct StreamDecoder::Fields {
  explicit Fields(std::string_view event);

  std::string_view name;
  std::optional<std::string> data;
  bool has_other_text = false;
};

StreamDecoder::Fields::Fields(std::string_view event) {
  for (std::size_t start = 0, end = 0; start < event.size(); start = end + 1) {
    end = line_end(event, start);
    const std::string_view line = event.substr(start, end - start);
    const std::string_view field = line.substr(0, line.find(':'));
    const std::string_view value = trim(line.substr(std::min(field.size() + 1, line.size())));
    if (field == "event") name = value;
    if (line.starts_with('{') && line.ends_with(kProxyReport)) name = kProxyReport;
    if (field == "error") name = field;  // Older llama.cpp writes this in place of "data".
    has_other_text = has_other_text || !is_among(field, {"data", "event", "", "id", "retry", "error"});
    if (field != "data" && field != "error") continue;
    std::string& text = data ? data->append("\n") : data.emplace();
    text.reserve(text.size() + value.size() + simdjson::SIMDJSON_PADDING);
    text.append(value);
  }
}

StreamDecoder::StreamDecoder(Api api, EventReader* reader, Options options)
    : dialect_(dialect_of(api)),
      reader_(reader),
      options_(std::move(options)),
      has_parts_(api == Api::generate || api == Api::completions || api == Api::other) {}

void StreamDecoder::decode() {
  for (;;) {
    const std::string_view bytes = buffer_;
    searched_ = line_end(bytes, searched_);
    // A last carriage return may be the first half of a line's end.
    if (searched_ == bytes.size() || bytes.substr(searched_) == "\r") return;
    const bool is_blank = searched_ == line_start_;
    searched_ += bytes.substr(searched_).starts_with("\r\n") ? 2 : 1;
    line_start_ = searched_;
    if (!is_blank) continue;
    if (const auto mended = options_.needs_some_input ? with_some_input(last_event()) : std::nullopt)
      replace_last_event(*mended);
    decode_event(last_event());
    if ((is_hidden_ || has_running_usage_) && reader_ == nullptr)
      replace_last_event(is_hidden_ ? "" : without_usage(last_event()));
    event_start_ = line_start_;
  }
}

void StreamDecoder::replace_last_event(const std::string& with) {
  buffer_.replace(event_start_, line_start_ - event_start_, with);
  line_start_ = searched_ = event_start_ + with.size();
}

bool StreamDecoder::decode_end(bool framed) {
  const std::string_view rest = std::string_view(buffer_).substr(event_start_);
  if (!trim(rest).empty() && !has_ended_) {
    const bool may_be_whole = framed || trim(rest).ends_with("[DONE]") || rest.ends_with("\r\r");
    if (!may_be_whole || !decode_event(rest) || is_cut_) return false;
  }
  event_start_ = line_start_ = searched_ = buffer_.size();
  const bool lacks_end = dialect_.needs_end_event() || (facts_.begun_choices & ~facts_.finished_choices) != 0;
  return !is_cut_ && (has_ended_ || error_ || (token_events_ != 0 && !lacks_end));
}

void StreamDecoder::revoke_end() {
  buffer_.resize(end_start_);
  event_start_ = line_start_ = searched_ = end_start_;
  has_ended_ = false;
  is_cut_ = true;
}

bool StreamDecoder::decode_event(std::string_view text) {
  const Fields fields(text);
  is_hidden_ = has_running_usage_ = false;
  if (!has_ended_) end_start_ = event_start_;
  StreamEvent event{.text = text, .type = fields.name, .has_data = fields.data.has_value()};
  if (fields.data) event.data = *fields.data;
  event.is_done = event.data == "[DONE]";
  std::optional<JsonBody> json;
  if (fields.data && !event.is_done && !json.emplace(*fields.data).error()) event.root = json->root();
  if (event.type.empty() || event.type == "message") event.type = text_of(event.root["type"]);

  const bool is_whole = is_cut_ || follow(fields, event);
  is_hidden_ = is_hidden_ || is_cut_;
  if (reader_ == nullptr || !is_whole || is_hidden_) return is_whole;
  const std::string shown = has_running_usage_ ? without_usage(text) : "";
  if (has_running_usage_) event.text = shown;
  event.hides_usage = has_running_usage_;
  event.next_sequence = facts_.next_sequence;
  event.error = error_ ? &*error_ : nullptr;
  reader_->take(event);
  return true;
}

void StreamDecoder::read_facts(const StreamEvent& event) {
  constexpr std::size_t kMostParts = 65536;
  const std::optional<std::uint32_t> index = has_parts_ ? count_of(event.root["index"]) : std::nullopt;
  if (!index) return dialect_.read_facts(event.root, facts_);
  facts_.is_sum = true;
  Usage& part = parts_[*index % kMostParts];
  Usage total = std::exchange(facts_.usage, part);
  dialect_.read_facts(event.root, facts_);
  add_counts(total, facts_.usage, part);
  total.prefill_s = facts_.usage.prefill_s;
  part = std::exchange(facts_.usage, total);
}

bool StreamDecoder::follow(const Fields& fields, const StreamEvent& event) {
  if (has_ended_) return true;
  if (!fields.data && fields.name != "error") {
    if (fields.has_other_text && !error_) ++token_events_;  // What we do not understand is not held back.
    return true;
  }
  if (event.is_done) {
    has_ended_ = true;
    return true;
  }
  if (error_) return true;
  const JsonValue& root = event.root;
  if (!root.is_object() && fields.name == "error") {
    error_ = StreamError();
    return true;
  }
  if (!root.is_object()) {
    token_events_ += event.data.empty() ? 0 : 1;
    return !event.data.starts_with('{');
  }
  if (fields.name == kProxyReport) {
    token_events_ += fields.has_other_text ? 1 : 0;
    facts_.lacks_knowledge = blames_kdn(root);
    if (!text_of(root["error"]).empty() && !facts_.lacks_knowledge) error_ = {502};
    return true;
  }
  const std::string_view type = event.type;
  read_facts(event);
  is_cut_ = facts_.cut != Cut::none && (!options_.is_break || options_.is_break(facts_.cut));
  if (is_cut_) return true;
  if (const std::optional<JsonValue> error = dialect_.error_in(type, root)) {
    error_ = {status_of(*error), std::string(first_bytes(text_of((*error)["message"]), kMaxMessageBytes))};
    return true;
  }
  if ((options_.hides_usage || options_.hides_running_usage) && root["usage"].is_object()) {
    const bool has_choice = is_given(root["choices"].at(0));
    is_hidden_ = options_.hides_usage && !has_choice;
    has_running_usage_ = options_.hides_running_usage && has_choice;
  }
  if (is_hidden_) return true;
  const EventKind kind = dialect_.kind_of(type, root);
  if (kind == EventKind::token) ++token_events_;
  if (kind == EventKind::token && options_.counts_text) written_tokens_ += tokens_in(root);
  has_ended_ = kind == EventKind::end;
  return true;
}

void StreamDecoder::drop_events() {
  buffer_.erase(0, event_start_);
  if (event_start_ != 0 && buffer_.capacity() > kKeptBufferBytes) buffer_.shrink_to_fit();
  line_start_ -= event_start_;
  searched_ -= event_start_;
  end_start_ = 0;
  event_start_ = 0;
}

}  // namespace kvroute
