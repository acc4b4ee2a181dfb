#pragma once

#include "engine/http/allowance.hpp"
#include "engine/protocol/stream_part.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

struct Transaction;

// What is kept of a stream so that it can go on at another worker if it breaks: the request, and what has been written.
class Resumption {
 public:
  // The transaction's request must be continuable.
  explicit Resumption(Transaction& txn);

  // Call it before each attempt. Returns whether the attempt's body must go through edit().
  bool begin_attempt(const Leg& leg);
  // Returns false if the rest of the reply cannot be asked of this worker.
  bool edit(std::string& body) const;
  std::unique_ptr<StreamPart> make_part() const;

  // Counts the request and the part against resume.max_bytes, or lets both go if the stream can no longer be resumed.
  void account(StreamPart& part);
  // Whether a break now would be followed by another attempt.
  bool is_possible() const { return is_possible_; }
  // Whether the client has had some of the reply from a worker that has failed.
  bool is_under_way() const { return breaks_ != 0; }
  // What the parts that have broken off have written.
  std::uint32_t earlier_tokens() const { return transcript_.tokens; }

  // The part has broken off. Returns the events that end the stream if it lacks no token.
  std::optional<std::string> after_break(const StreamPart& part);
  // Otherwise this makes the transaction's request one for the rest. Call it before the router is told of the break.
  void note_end_of_part(bool was_aborted);
  // Whether the part was written with the weights that its worker was measured to have, by all that it has shown since.
  bool has_known_author() const;

 private:
  bool goes_by_ids() const { return takes_ids_ && !transcript_.ids.empty(); }

  Transaction& txn_;
  Continuable request_;
  Transcript transcript_;
  Author author_;           // The worker of the latest attempt, as is the next.
  bool takes_ids_ = false;  // It is vLLM.
  WorkerHandle handle_;
  Time began_;
  std::uint32_t epoch_ = 0, changes_ = 0;  // Of its weights, at that time.
  bool is_vouched_for_ = false;
  http::Allowance allowance_;
  std::size_t breaks_ = 0;
  bool is_possible_ = true;
};

}  // namespace kvroute
