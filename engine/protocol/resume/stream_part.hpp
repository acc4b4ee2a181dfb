#pragma once

#include <memory>

#include "base/json.hpp"
#include "engine/protocol/resume/transcript.hpp"
#include "engine/protocol/stream_decoder.hpp"

namespace kvroute {

// One worker's part of a stream that can be resumed. Reasoning and text go out as they come, and are kept. Whatever
// closes them, and any tool call, is held until the reply has ended. So wherever the stream breaks, the client has had
// nothing that another worker could not go on from. A later part is reworded so that all read as one stream, and none
// of it goes out until it has been seen to continue the reply. Each API has a subclass.
class StreamPart : public EventReader {
 public:
  struct Origin {
    const Continuable& request;
    const Transcript& earlier;  // It must not change while the part takes events.
    std::optional<Seam> seam;   // Nothing for the first part.
  };

  explicit StreamPart(const Origin& origin);
  static std::unique_ptr<StreamPart> make(const Origin& origin);

  void take(const StreamEvent& event) final;
  // The events for the client. Clear it when they have been sent.
  std::string& output() { return output_; }
  // Adds what is held to the output. Call it once the reply is known to be whole.
  void release();

  // Whether the stream could go on elsewhere from here.
  bool is_kept() const { return is_kept_; }
  void stop_keeping();
  std::size_t kept_bytes() const;
  // The worker has failed after its first token, or has strayed, and the client has not been told.
  bool is_cut() const { return is_cut_; }
  bool is_on_trial() const { return !is_first() && !is_judged_; }
  // What it has written is not the rest of the reply.
  bool has_strayed() const { return has_strayed_; }
  // The earlier parts and this one.
  const Transcript& whole() const { return is_first() || has_news_ ? so_far_ : earlier_; }

 protected:
  // Is given each event that has JSON and is no error, and the [DONE].
  virtual void read(const StreamEvent& event) = 0;

  bool is_first() const { return !seam_; }
  // Adds a delta to the transcript, and returns what the client has not had of it. `tokens` is 0 if it is unknown.
  std::string_view take_words(Channel channel, std::string_view words, std::uint32_t tokens);
  // A token that gave no words, such as the one that ends the reasoning.
  void take_marker() { has_reasoned_ = true; }
  void take_call();
  // `written` is the worker's own count of this part's tokens, which matters if none of them gave any words.
  void take_end(std::uint32_t written);
  // What the worker says that it has read, which shows whether it has taken the ids.
  void take_prompt_size(std::optional<std::uint32_t> tokens);
  void cut() { is_cut_ = true; }

  // The place for an event that must not go out ahead of the reply's next words, or of its end.
  std::string& held() { return is_kept_ ? held_ : output_; }
  // The reply had reached its limit before this part.
  bool is_spent() const;
  std::uint32_t given() const { return seam_ ? seam_->given : 0; }
  bool goes_by(Seam::Way way) const { return seam_ && seam_->way == way; }
  // Makes the counts of this part those of the whole reply. The keys differ between OpenAI's two APIs.
  void mend_usage(Json& usage, const std::string& input, const std::string& output) const;

  const Continuable& request() const { return request_; }
  Transcript& so_far() { return so_far_; }
  const Transcript& so_far() const { return so_far_; }

 private:
  void note_debts(Seam::Way way);
  std::string_view without_repetition(Channel channel, std::string_view words);
  bool has_stop_across_seam(std::size_t new_bytes) const;
  void judge(bool has_ended);
  bool may_have_begun_again(bool has_ended);
  void stray();

  const Continuable& request_;
  const Transcript& earlier_;
  std::optional<Seam> seam_;
  Transcript so_far_;
  // What the client has had and the worker was not given, and so may or must write again.
  std::string_view owed_reasoning_, owed_text_;
  std::string output_, held_;
  bool has_news_ = false;
  bool has_reasoned_ = false;
  bool is_kept_ = true;
  bool is_cut_ = false;
  bool is_judged_ = false;
  bool has_strayed_ = false;
};

std::unique_ptr<StreamPart> make_chat_part(const StreamPart::Origin& origin);  // For Completions too.
std::unique_ptr<StreamPart> make_messages_part(const StreamPart::Origin& origin);
std::unique_ptr<StreamPart> make_responses_part(const StreamPart::Origin& origin);

}  // namespace kvroute
