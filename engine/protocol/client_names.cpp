#include "engine/protocol/client_names.hpp"

#include <fmt/core.h>

#include "base/hash.hpp"
#include "engine/protocol/content_parts.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

// One pass over the body, however deep it is.
class NameFinder {
 public:
  NameFinder(std::string_view body, std::string_view tag) : body_(body), tag_(tag), splices_(body) {}

  ClientNames run() {
    read_value(Place::top);
    if (!splices_.empty()) names_.tagged_body = splices_.apply();
    return std::move(names_);
  }

 private:
  enum class Place {
    top,
    content,  // Where parts with media may be.
    data,     // The client's own, such as a tool's schema or arguments, in which no key means anything to an engine.
    chosen_names,  // Every string in it is one.
    stored_ids,    // Likewise.
  };

  static Place place_of(std::string_view key, Place parent, bool is_object) {
    if (parent == Place::top) {
      if (is_among(key, {"session_id", "session_params", "conversation_id", "rid"})) return Place::chosen_names;
      if (is_among(key, {"conversation", "input_file_id"})) return Place::stored_ids;
      if (is_among(key, {"tools", "functions", "response_format", "text", "metadata", "structured_outputs",
                         "json_schema", "output_config", "chat_template_kwargs"}))
        return Place::data;
    } else if (parent != Place::content) {
      return parent;
    }
    if (key == "mm_hashes") return Place::chosen_names;
    return parent != Place::top && is_object && is_among(key, {"input", "arguments"}) ? Place::data : Place::content;
  }

  // Elsewhere, as in a document to rerank, such a member is the client's own.
  bool names_files(std::string_view key, Place parent) const {
    if (member_ == "tools") return key == "file_ids";
    return key == "file_id" && parent != Place::data &&
           is_among(member_, {"messages", "input", "prompt", "file_id", "image", "images", "mask", "input_reference"});
  }

  char next() { return body_[at_ = body_.find_first_not_of(" \t\r\n,:", at_)]; }

  std::string_view read_value(Place place) {
    const char first = next();
    const std::size_t start = at_;
    if (first == '{') {
      read_object(place);
    } else if (first == '[') {
      for (++at_; next() != ']';) read_value(place);
      ++at_;
    } else {
      at_ = first == '"' ? string_end(body_, at_) : body_.find_first_of(" \t\r\n,]}", at_);
    }
    const std::string_view value = body_.substr(start, at_ - start);
    if (first == '"' && value.size() > 2 && place == Place::chosen_names) add_tag(value);
    if (first == '"' && value.size() > 2 && place == Place::stored_ids) names_.stored_ids.push_back(unquoted(value));
    return value;
  }

  void read_object(Place place) {
    std::vector<std::string_view> uuids;
    bool has_media = false;
    for (++at_; next() != '}';) {
      const std::string key = unquoted(read_value(Place::data));
      if (place == Place::top) member_ = key;
      const bool is_object = next() == '{';
      const Place inner = !is_object && names_files(key, place) ? Place::stored_ids : place_of(key, place, is_object);
      const std::string_view value = read_value(key == "uuid" ? Place::data : inner);
      if (place != Place::content) continue;
      if (key == "uuid" && value != "null") uuids.push_back(value);
      has_media = has_media || names_media(key == "type" ? unquoted(value) : key);
    }
    ++at_;
    if (!has_media) return;
    for (const std::string_view uuid : uuids) add_tag(uuid);
  }

  void add_tag(std::string_view name) {
    if (!name.starts_with('"')) return splices_.replace(name, fmt::format(R"("{}{:x}")", tag_, hash64(name)));
    if (!name.substr(1).starts_with(tag_)) splices_.put_first(name, std::string(tag_));
  }

  std::string_view body_, tag_;
  std::size_t at_ = 0;
  std::string member_;  // The key of the top-level one that is being read.
  Splices splices_;
  ClientNames names_;
};

}  // namespace

ClientNames find_client_names(std::string_view body, std::string_view tag) { return NameFinder(body, tag).run(); }

}  // namespace kvroute
