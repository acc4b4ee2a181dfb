// A part of a stream of the Responses API, whose blocks are its output items.
#include "base/random_hex.hpp"
#include "engine/protocol/resume/block_part.hpp"

namespace kvroute {
namespace {

std::string part_type(Channel channel) { return channel == Channel::text ? "output_text" : "reasoning_text"; }

Json part_of(Channel channel, std::string_view words) {
  Json part = {{"type", part_type(channel)}, {"text", words}};
  if (channel == Channel::text) part["annotations"] = Json::array();
  return part;
}

class ResponsesPart final : public BlockPart {
 public:
  using BlockPart::BlockPart;

 private:
  Meaning meaning_of(const StreamEvent& event) override {
    using enum Meaning::Kind;
    const std::string_view type = event.type;
    if (type == "response.output_text.delta") return {words, Channel::text, text_of(event.root["delta"])};
    if (type == "response.reasoning_text.delta") return {words, Channel::reasoning, text_of(event.root["delta"])};
    if (type == "response.output_item.added") {
      const std::string_view item = text_of(event.root["item"]["type"]);
      if (item == "message" || item == "reasoning")
        return {start, item == "message" ? Channel::text : Channel::reasoning};
      return {is_among(item, {"function_call", "custom_tool_call"}) ? call : foreign};
    }
    if (type.ends_with("_part.added"))
      return {count_of(event.root["content_index"]).value_or(0) == 0 ? frame : foreign};
    if (type.ends_with(".done")) return {frame};
    if (is_among(type, {"response.created", "response.queued", "response.in_progress"})) return {opening};
    if (is_among(type, {"keepalive", "ping"})) return {keep_alive};
    if (!is_among(type, {"response.completed", "response.incomplete"})) return {foreign};
    return {.kind = end, .written = count_of(event.root["response"]["usage"]["output_tokens"])};
  }

  const char* index_key() const override { return "output_index"; }

  void note_sent(const StreamEvent& event, const Meaning& meaning) override {
    Transcript& all = so_far();
    all.next_sequence = static_cast<std::uint32_t>(event.next_sequence);
    if (meaning.kind == Meaning::Kind::opening) {
      all.id = text_of(event.root["response"]["id"]);
      all.created = count_of(event.root["response"]["created_at"]).value_or(0);
    } else if (id_of(meaning.channel).empty()) {
      id_of(meaning.channel) = text_of(event.root["item_id"]);
    }
  }

  std::string& id_of(Channel channel) { return channel == Channel::text ? so_far().text_id : so_far().reasoning_id; }

  // Only the numbers of the events that go out at once are the client's for good.
  void write(std::string& out, Json event) {
    event["sequence_number"] = so_far().next_sequence + held_events_;
    ++(&out == &output() ? so_far().next_sequence : held_events_);
    append_event(out, event);
  }

  Json about_part(const std::string& type, Channel channel) {
    return {{"type", "response." + type},
            {"item_id", id_of(channel)},
            {"output_index", so_far().block},
            {"content_index", 0}};
  }

  Json item_of(Channel channel, std::string_view status) {
    Json item = {{"id", id_of(channel)}, {"type", channel == Channel::text ? "message" : "reasoning"}};
    item[channel == Channel::text ? "role" : "summary"] = channel == Channel::text ? Json("assistant") : Json::array();
    item["content"] = Json::array();
    if (status != "in_progress") item["content"].push_back(part_of(channel, so_far().words(channel)));
    item["status"] = status;
    return item;
  }

  void write_part(std::string& out, Channel channel, const std::string& step, std::string_view words) {
    Json event = about_part("content_part." + step, channel);
    event["part"] = part_of(channel, words);
    write(out, std::move(event));
  }

  void write_text(std::string& out, Channel channel, const std::string& step, const char* key, std::string_view words) {
    Json event = about_part(part_type(channel) + "." + step, channel);
    event[key] = words;
    if (channel == Channel::text) event["logprobs"] = Json::array();
    write(out, std::move(event));
  }

  void write_item(std::string& out, const std::string& step, const Json& item) {
    write(out, {{"type", "response.output_item." + step}, {"output_index", so_far().block}, {"item", item}});
  }

  void write_start(std::string& out, Channel channel) override {
    id_of(channel) = (channel == Channel::text ? "msg_" : "rs_") + random_hex(16);
    write_item(out, "added", item_of(channel, "in_progress"));
    write_part(out, channel, "added", "");
  }

  void write_words(std::string& out, Channel channel, std::string_view words) override {
    write_text(out, channel, "delta", "delta", words);
  }

  void write_stop(std::string& out, Channel channel, bool is_cut_short) override {
    write_text(out, channel, "done", "text", so_far().words(channel));
    write_part(out, channel, "done", so_far().words(channel));
    if (channel == Channel::text && items_.empty() && !so_far().reasoning.empty())
      items_.push_back(item_of(Channel::reasoning, "completed"));
    items_.push_back(item_of(channel, is_cut_short ? "incomplete" : "completed"));
    write_item(out, "done", items_.back());
  }

  void write_other(std::string& out, Json& event) override {
    if (text_at(event, "type") == "response.output_item.done") items_.push_back(member(event, "item"));
    if (member(event, "response").is_object()) {
      Json& response = event["response"];
      response["id"] = so_far().id;
      if (so_far().created != 0) response["created_at"] = so_far().created;
      if (member(response, "max_output_tokens").is_number() && request().max_tokens)
        response["max_output_tokens"] = *request().max_tokens;
      response["output"] = items_;
      if (member(response, "usage").is_object()) mend_usage(response["usage"], "input", "output");
    }
    write(out, std::move(event));
  }

  Json items_ = Json::array();  // Those that are done.
  std::uint32_t held_events_ = 0;
};

}  // namespace

std::unique_ptr<StreamPart> make_responses_part(const StreamPart::Origin& origin) {
  return std::make_unique<ResponsesPart>(origin);
}

}  // namespace kvroute
