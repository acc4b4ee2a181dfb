#pragma once

#include "engine/http/allowance.hpp"
#include "engine/io/task.hpp"
#include "engine/pipeline/next_step.hpp"
#include "engine/protocol/resume/stream_part.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

class Reservation;
class Router;
struct Transaction;
struct WorkerCall;

// What is kept of a stream so that it can go on at another worker if it breaks: the request, and what has been written.
class Resumption {
 public:
  // Null unless the stream that this leg is to begin can be resumed, or is to be kept fit for its client's retry.
  static std::unique_ptr<Resumption> make(Transaction& txn, const Leg& leg);
  Resumption(Transaction& txn, const Continuable& request, bool is_possible);

  // Call it before each attempt.
  void begin_attempt(const Leg& leg);
  // Whether the attempt is to ask for token ids that the client has not asked for.
  bool adds_ids() const;
  // Makes the call that the leg's worker would get first one for the rest of the reply.
  io::Task<> ask_for_rest(Reservation& reservation, WorkerCall& call);
  // What the worker has written does not continue the reply. Says whether to ask it in another way, or another worker.
  Next after_straying();
  std::unique_ptr<StreamPart> make_part() const;

  // Counts the request and the part against resume.max_bytes, or lets both go if the stream can no longer be resumed.
  void account(StreamPart& part);
  // Whether a break now would be followed by another attempt.
  bool is_possible() const { return is_possible_; }
  // What the parts that have broken off have written, and the latest attempt was given.
  std::uint32_t earlier_tokens() const { return seam_ ? seam_->given : 0; }

  // The part has broken off. Returns the events that end the stream if it has had its finish reason.
  std::optional<std::string> after_break(const StreamPart& part);
  // Otherwise this makes the transaction's request one for the rest. Call it before the router is told of the break.
  void note_end_of_part(bool was_aborted);
  // Takes the first worker's measurement, if that has come only after the break. Returns whether it may still come.
  bool awaits_author(const Router& router);
  // Whether the part was written with the weights that its worker was measured to have, by all that it has shown since.
  bool has_known_author() const;

 private:
  Transaction& txn_;
  Continuable request_;
  Transcript transcript_;
  std::optional<Seam> seam_;  // Of the latest attempt, as are the next five.
  Author author_;
  Engine engine_ = Engine::unnamed;
  WorkerHandle handle_;
  Time began_;
  std::uint32_t epoch_ = 0, changes_ = 0;  // Of its weights.
  bool is_vouched_for_ = false;
  http::Allowance allowance_;
  std::size_t breaks_ = 0;
  bool is_possible_;
  bool keeps_part_ = true;
  bool trusts_ids_ = true;
};

}  // namespace kvroute
