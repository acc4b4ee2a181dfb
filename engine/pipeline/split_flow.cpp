// Runs a prefill leg and its decode leg: in turn where the decoder needs the prefill's reply, and else together.
#include "base/random_hex.hpp"
#include "engine/pipeline/engine_call.hpp"
#include "engine/pipeline/epochs.hpp"
#include "engine/pipeline/retries.hpp"
#include "engine/pipeline/worker_errors.hpp"
#include "engine/protocol/handoff.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"

namespace kvroute {
namespace {

constexpr int kPullMargins = 10;

class Split {
 public:
  Split(Transaction& txn, ReservedPlan& legs, ReplySink& sink)
      : txn_(txn),
        legs_(legs),
        sink_(sink),
        decode_(legs.back()),
        handoff_(decode_.leg.incoming->grant, txn.route.api, hash64(random_hex(32))) {}

  io::Task<Next> run() {
    call_ = co_await prepare_call(txn_, decode_, sink_);
    // SGLang's prefill server first computes the prompt alone, under a room that its decoder never comes to.
    if (decode_.leg.worker->needs_prefill_leg() && txn_.scan.choices > 1) {
      call_.error = {
          400, "cannot_split",
          "These workers split prefill from decode, and then write one reply to a prompt. Send a request for each.",
          "n"};
    }
    if (call_.error) co_return co_await call_and_relay(txn_, decode_, call_, sink_);
    const Leg& prefill = legs_.front().leg;
    const std::uint32_t predicted_hit = prefill.cached_tokens;
    WorkerCall first = call_as_sent(txn_, *prefill.worker, prefill.attempt_id);

    const std::function<void()> write = [&] {
      first.body = handoff_.prefill_body(*call_.body);
      rename_rank(*first.body, txn_, *prefill.worker);
    };
    co_await txn_.services.pool.run_if_large(call_.body->size(), txn_.exchange.loop, write);
    if (call_.prompt_changed) legs_.front().prompt_changed();
    const io::Task<> prefilling = run_prefill(std::move(first));
    const io::Task<Next> both = handoff_.needs_prefills_reply() ? in_turn(prefilling) : together(prefilling);
    const Next next = co_await both;
    if (has_handed_off_ && txn_.served) {
      txn_.served->was_split = true;
      txn_.served->cached_tokens = predicted_hit;
      txn_.served->cached_at_source = cached_at_source_;
    }
    co_return next;
  }

 private:
  io::Task<Next> in_turn(const io::Task<>& prefilling) {
    co_await prefilling;
    if (!reply_.ok()) co_return after_failed_prefill();
    const bool holds = co_await confirm_transfer(txn_, decode_);
    if (!holds) co_return after_failed_prefill();
    if (handoff_.add_readers_fields(*call_.body, reply_.body)) co_return co_await run_decode();
    note_failed_transfer(decode_, "the prefill's reply has no kv_transfer_params; check its --kv-transfer-config");
    decode_.prompt_changed();
    co_return co_await call_and_relay(txn_, decode_, call_, sink_);
  }

  io::Task<Next> together(const io::Task<>& prefilling) {
    if (!decode_.may_take_kv()) co_return Next::replan;
    handoff_.add_readers_fields(*call_.body);
    prefilling.start();
    Next next = Next::stop;
    std::exception_ptr error;
    try {
      next = co_await run_decode();
    } catch (...) {
      error = std::current_exception();
    }
    if (legs_.size() > 1) legs_.front().cancel.request();
    co_await prefilling;
    if (error) std::rethrow_exception(error);
    co_return has_called_decode_off_ ? after_failed_prefill() : next;
  }

  io::Task<Next> run_decode() {
    has_handed_off_ = true;
    sink_.add_header("x-kvroute-prefill-worker", decode_.leg.incoming->grant.source().id);
    // A first handshake is slow, and a stall that is none costs a second prefill, so the margin is wider than a pull's.
    if (call_.streamed && !decode_.leg.worker->needs_prefill_leg())
      call_.stalled_at = stall_time(*decode_.leg.incoming, kPullMargins * txn_.config.timeouts.pull);
    return call_for_kv_and_relay(txn_, decode_, call_, sink_);
  }

  // Gives its booking back as soon as it ends.
  io::Task<> run_prefill(WorkerCall call) {
    Reservation& prefill = legs_.front();
    reply_ = co_await call_aside(txn_, *prefill.leg.worker, std::move(call), prefill.cancel);
    if (prefill.is_worker_frozen && !txn_.cancel.requested()) reply_.fault = io::Fault::timeout;
    if (reply_.ok()) {
      WholeReplyDecoder decoder(txn_.route.api);
      decoder.take(reply_.body);
      prefill.first_token();
      prefill.result = {.outcome = Outcome::ok, .usage = decoder.facts().usage};
      cached_at_source_ = prefill.result.usage.cached_tokens;
      if (handoff_.has_dropped_kv(reply_.body) && !txn_.is_relaying) {
        decode_.transfer_missed();
        call_decode_off();
      }
    } else if (reply_.fault != io::Fault::cancelled) {
      note_failure(prefill);
    }
    txn_.summary.attempts.back().prefill_ended = txn_.age();
    legs_.pop_front();
  }

  bool is_clients_fault() const {
    if (reply_.fault != io::Fault::none || is_for_now_) return false;
    if (reply_.status == 401 || reply_.status == 403)
      return gets_clients_key(decode_.leg.incoming->grant.source(), txn_.config);
    return reply_.status == 400 || reply_.status == 413 || reply_.status == 422;
  }

  void note_failure(Reservation& prefill) {
    const std::string message = message_of({reply_.status, reply_.body});
    is_for_now_ =
        is_busy(txn_, prefill.leg, reply_.status, message) || learn_local_ranks(txn_, *prefill.leg.worker, message);
    if (reply_.fault != io::Fault::none && reply_.fault != io::Fault::no_room) {
      note_call_fault(txn_, prefill, reply_.fault);
      if (reply_.fault == io::Fault::closed) note_breakage(txn_, prefill.leg);
    } else if (reply_.status >= 500 && !is_for_now_) {
      prefill.result = {Outcome::failed, reply_.status == 500 ? Blame::unknown : Blame::worker};
    } else {
      prefill.result = {Outcome::refused};
    }
    if (txn_.is_relaying) return;
    if (is_clients_fault() || is_for_now_ || reply_.status == 429) {
      decode_.transfer_missed();
    } else {
      note_failed_transfer(decode_, "the prefill worker " + reply_.problem());
    }
    call_decode_off();
  }

  void call_decode_off() {
    has_called_decode_off_ = true;
    decode_.cancel.request();
  }

  // A decoder that can serve the request whole has the last word on whether it is a bad one.
  Next after_failed_prefill() {
    if (txn_.cancel.requested() || txn_.is_relaying) return Next::stop;
    if (!decode_.leg.worker->needs_prefill_leg()) return Next::replan;
    if (is_taken_for_cause(txn_)) {
      sink_.keep_fallback(worker_error(decode_.leg.incoming->grant.source(), reply_.fault));
      return Next::stop;
    }
    if (!is_clients_fault()) return Next::replan;
    decode_.result = {Outcome::refused};
    sink_.keep_fallback(http::Response{reply_.status, std::move(reply_.body)}, ReplySink::Cause::other);
    return Next::stop;
  }

  Transaction& txn_;
  ReservedPlan& legs_;
  ReplySink& sink_;
  Reservation& decode_;
  Handoff handoff_;
  WorkerCall call_;      // The decoder's.
  http::Fetched reply_;  // The prefill's.
  std::optional<std::uint32_t> cached_at_source_;
  bool is_for_now_ = false;  // The prefill worker's refusal.
  bool has_handed_off_ = false;
  bool has_called_decode_off_ = false;
};

}  // namespace

io::Task<Next> split_flow(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  Split split(txn, legs, sink);
  co_return co_await split.run();
}

}  // namespace kvroute
