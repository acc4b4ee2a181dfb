// What the parts of Messages and Responses streams have in common. For this folder alone.
#pragma once

#include <nlohmann/json.hpp>

#include "engine/protocol/resume/stream_part.hpp"
#include "engine/protocol/stream_event.hpp"

namespace kvroute {

// A reply is a row of numbered blocks: one of reasoning, one of text, and then the rest, which are tool calls. In a
// later part the router writes the first two itself, since the client is in the middle of one, and renumbers the rest.
class BlockPart : public StreamPart {
 public:
  using StreamPart::StreamPart;

 protected:
  struct Meaning {
    enum class Kind {
      opening,  // Of the stream.
      keep_alive,
      start,  // Of a block of words.
      call,   // The start of a tool call.
      words,
      frame,  // It closes a block of words, or opens a part of it.
      end,    // It has the reason for the reply's end, or follows that.
      foreign,
    };
    Kind kind;
    Channel channel = Channel::text;  // Of a start, or of words.
    std::string_view words;
    std::optional<std::uint32_t> written;  // Of an end.
  };

  virtual Meaning meaning_of(const StreamEvent& event) = 0;
  // The name of an event's member that has its block's index.
  virtual const char* index_key() const = 0;
  // Is told of each event of the first part that goes out at once.
  virtual void note_sent(const StreamEvent& /*event*/, const Meaning& /*meaning*/) {}

  // Each of these is about the transcript's last block.
  virtual void write_start(std::string& out, Channel channel) = 0;
  virtual void write_words(std::string& out, Channel channel, std::string_view words) = 0;
  virtual void write_stop(std::string& out, Channel channel, bool is_cut_short) = 0;
  // Any other event of a later part, with its index already changed.
  virtual void write_other(std::string& out, Json& event) = 0;

  static void append_event(std::string& out, const Json& event);

 private:
  void read(const StreamEvent& event) final;
  bool begins_rest(const Meaning& meaning);
  void pass_on(const StreamEvent& event, const Meaning& meaning);
  void continue_words(const Meaning& meaning);
  void continue_rest(const StreamEvent& event, const Meaning& meaning);

  std::optional<Channel> own_channel_;  // Of the last block of words that this worker has begun.
  bool is_in_rest_ = false;
  bool is_stopped_ = false;            // The transcript's last block, by an event that may still be held.
  std::optional<std::int64_t> shift_;  // From this worker's indexes to the client's.
};

}  // namespace kvroute
