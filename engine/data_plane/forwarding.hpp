#pragma once

#include "engine/data_plane/relay.hpp"

namespace kvroute {

// The way of one scanned request: retrieve, decide and book, prepare, call the worker, relay its reply. Until the
// client has had a byte, a failure leads to another worker.
class Forwarding {
 public:
  explicit Forwarding(ClientCall& call);

  // Answers the client, with the worker's reply or with an error.
  io::Task<> run();
  io::Task<> refuse(http::Response response);

  struct Summary {
    std::shared_ptr<const WorkerSpec> worker;  // The last one tried.
    std::string pool;
    std::size_t attempts = 0;
    bool whole = false;  // A worker's reply reached the client to its end.
  };
  const Summary& summary() const { return summary_; }

 private:
  enum class Next {
    stop,
    retry,
    ask_a_peer,   // A 401 or 404 is the worker's fault only if another worker serves the request.
    guess_again,  // The worker did not know the model as an adapter either.
    search,       // What the request asks about may be stored on another worker.
  };

  io::Task<> retrieve();
  io::Task<> try_workers();
  bool may_go_on(Next next);
  io::Task<Next> attempt(const Placement& placement);
  bool may_go_elsewhere(const http::Head& reply, const Placement& placement) const;
  io::Task<Next> keep_error(http::Client::Reply& reply, Reservation& reservation, const Placement& placement);
  io::Task<> deliver(Relay& relay, unsigned status, const Placement& placement);
  Next failed_in_stream(const Placement& placement, Reservation& reservation, const Relay& relay);
  void keep_answer(const ApiError& error) { answer_ = error.response(call_.route.api); }
  Next failed(const Placement& placement, Reservation& reservation, io::Fault fault);
  Recorded to_record(const Placement& placement) const;

  ClientCall& call_;
  std::string notes_;                     // The router's response headers.
  std::size_t lasting_notes_ = 0;         // The bytes of those that no attempt changes.
  std::optional<http::Response> answer_;  // For the client, unless another attempt does better.
  bool answer_is_outage_ = false;         // A worker that may have the stored response could not say.
  std::string answer_type_;               // Its content type, if it is a worker's.
  std::vector<WorkerHandle> suspects_;    // Their errors are theirs only if another worker serves the request.
  Summary summary_;
};

}  // namespace kvroute
