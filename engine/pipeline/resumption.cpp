#include "engine/pipeline/resumption.hpp"

#include "base/json.hpp"
#include "engine/pipeline/transaction.hpp"
#include "engine/protocol/rewrite.hpp"

namespace kvroute {
namespace {

// vLLM's limit for a text completion that states none, as in OpenAI's API.
constexpr std::uint32_t kDefaultCompletionTokens = 16;

}  // namespace

Resumption::Resumption(Transaction& txn)
    : txn_(txn),
      request_(txn.scan.continuable.value_or(Continuable())),
      allowance_(txn.services.counters.resume_bytes, txn.config.resume.max_bytes) {
  const Prompt& prompt = txn.scan.request.prompt;
  request_.guessed_prompt_tokens =
      static_cast<std::uint32_t>(static_cast<double>(prompt.size) / (prompt.in_tokens ? 1 : TokenSizes::kDefault));
  request_.asks_for_usage = request_.asks_for_usage || (txn.adds_usage() && !txn.hides_usage());
}

bool Resumption::begin_attempt(const Leg& leg) {
  txn_.services.dispatcher.with([&](const Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(leg.handle);
    std::tie(handle_, began_) = std::tie(leg.handle, now);
    if (worker != nullptr) std::tie(epoch_, changes_) = std::tie(worker->epoch.number, worker->epoch.changes);
    const Model* model = worker != nullptr ? worker->models.base_of(txn_.scan.request.model_request()) : nullptr;
    author_ = {worker != nullptr ? worker->identity() : leg.worker->identity, model != nullptr ? model->root : "",
               worker != nullptr ? worker->epoch.traits : nullptr};
    takes_ids_ = leg.engine == Engine::vllm;
  });
  if (!is_under_way() && request_.api == Api::completions && !request_.states_limit)
    request_.max_tokens = takes_ids_ ? std::optional(kDefaultCompletionTokens) : std::nullopt;
  return takes_ids_ || is_under_way();
}

bool Resumption::edit(std::string& body) const {
  if (takes_ids_ && !request_.asks_for_ids) add_member(body, R"("return_token_ids":true)");
  if (!is_under_way()) return true;
  if (!goes_by_ids() && !request_.has_text_prompt) return false;
  try {
    body = continue_body(body, request_, transcript_, goes_by_ids());
    return true;
  } catch (const JsonError&) {
    return false;
  }
}

std::unique_ptr<StreamPart> Resumption::make_part() const {
  return std::make_unique<StreamPart>(request_, transcript_, !is_under_way(), goes_by_ids());
}

void Resumption::account(StreamPart& part) {
  if (!is_possible_) return;
  Request& request = txn_.scan.request;
  txn_.exchange.allowance.release();
  const std::size_t bytes = txn_.exchange.body.size() + sizeof(std::uint64_t) * request.prompt.blocks.size() +
                            transcript_.text.size() + sizeof(std::uint32_t) * transcript_.ids.size() +
                            part.kept_bytes();
  if (part.is_kept() && breaks_ < txn_.config.resume.max_resumes) {
    if (allowance_.grow_to(bytes)) return;
    ++txn_.services.counters.resumes_over_limit;
  }
  is_possible_ = false;
  part.stop_keeping();
  allowance_.release();
  txn_.let_request_go();
}

std::optional<std::string> Resumption::after_break(const StreamPart& part) {
  transcript_ = part.whole();
  ++breaks_;
  if (is_complete(request_, transcript_)) return closing_events(request_, transcript_);
  return std::nullopt;
}

void Resumption::note_end_of_part(bool was_aborted) {
  txn_.services.dispatcher.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(handle_);
    if (worker == nullptr) return;
    const WeightsEpoch& epoch = worker->epoch;
    if (!author_.traits && epoch.number == epoch_) author_.traits = epoch.traits;
    // An engine aborts ahead of an update. So whatever it shows from now on has come after this part.
    is_vouched_for_ = was_aborted && epoch.changes == changes_ && epoch.unchanged_at >= began_;
  });
  Request& request = txn_.scan.request;
  if (!request.continues) request.continues = std::make_shared<const Author>(author_);
}

bool Resumption::has_known_author() const {
  return is_vouched_for_ || txn_.services.dispatcher.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(handle_);
    return worker == nullptr || worker->epoch.changes == changes_;
  });
}

}  // namespace kvroute
