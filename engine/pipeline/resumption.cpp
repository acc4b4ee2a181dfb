#include "engine/pipeline/resumption.hpp"

#include "base/text.hpp"
#include "engine/pipeline/token_ids.hpp"
#include "engine/protocol/resume/continuation.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kBytesOfStream = 1536;  // This object, its part, and what the allocator loses on them.

// vLLM's parser of their format cannot start in the middle of a reply.
bool is_harmony(std::string_view model) { return ascii_lower(model).find("gpt-oss") != std::string::npos; }

}  // namespace

std::unique_ptr<Resumption> Resumption::make(Transaction& txn, const Leg& leg) {
  if (!txn.scan.continuable || leg.kind == LegKind::proxied) return nullptr;
  const bool is_possible = covers(txn.config.resume.scope, leg.engine) && !txn.has_one_choice();
  // Claude Code sends a broken turn again only if it has had no whole block of text, and no tool call.
  if (!is_possible && txn.program() != ClientProgram::claude_code) return nullptr;
  return std::make_unique<Resumption>(txn, *txn.scan.continuable, is_possible);
}

Resumption::Resumption(Transaction& txn, const Continuable& request, bool is_possible)
    : txn_(txn),
      request_(request),
      allowance_(txn.services.counters.resume_bytes, txn.config.resume.max_bytes),
      is_possible_(is_possible) {
  const Prompt& prompt = txn.scan.request.prompt;
  request_.guessed_prompt_tokens =
      static_cast<std::uint32_t>(static_cast<double>(prompt.size) / (prompt.in_tokens ? 1 : TokenSizes::kDefault));
  request_.asks_for_usage = request_.asks_for_usage || (txn.adds_usage() && !txn.hides_usage());
}

void Resumption::begin_attempt(const Leg& leg) {
  txn_.services.dispatcher.with([&](const Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(leg.handle);
    std::tie(handle_, began_) = std::tie(leg.handle, now);
    if (worker != nullptr) std::tie(epoch_, changes_) = std::tie(worker->epoch.number, worker->epoch.changes);
    const Model* model = worker != nullptr ? worker->models.base_of(txn_.scan.request.model_request()) : nullptr;
    author_ = {worker != nullptr ? worker->identity() : leg.worker->identity, model != nullptr ? model->root : "",
               worker != nullptr ? worker->epoch.traits : nullptr};
  });
  engine_ = leg.engine;
  if (const std::uint32_t unstated = engine_kind(engine_).completion_tokens;
      breaks_ == 0 && request_.api == Api::completions && !request_.states_limit && unstated != 0)
    request_.max_tokens = unstated;
  if (txn_.fit.limit && request_.max_tokens > txn_.fit.limit) request_.max_tokens = txn_.fit.limit;
}

bool Resumption::adds_ids() const {
  const bool has_ids = request_.api == Api::chat || request_.api == Api::completions;
  return engine_kind(engine_).continues_by_ids && has_ids && request_.allows_ids && !request_.asks_for_ids;
}

io::Task<> Resumption::ask_for_rest(Reservation& reservation, WorkerCall& call) {
  const bool may_continue = !is_harmony(author_.root) && !is_harmony(txn_.scan.request.model);
  TokenPrompt prompt;
  try {
    if (may_continue && trusts_ids_ && engine_kind(engine_).continues_by_ids && request_.allows_ids &&
        !transcript_.empty())
      prompt = co_await find_token_prompt(txn_, reservation, call, request_, transcript_);
    if (may_continue && prompt.ids.empty()) prompt.seam = seam_without_ids(request_, transcript_, engine_);
    const Seam& seam = prompt.seam;
    const std::string& body = call.body ? *call.body : txn_.exchange.body;
    const std::function<void()> write = [&] {
      call.body = continue_body(body, request_, transcript_, seam, prompt.ids);
    };
    co_await txn_.services.pool.run_if_large(body.size(), txn_.exchange.loop, write);
    seam_ = seam;
  } catch (const JsonError&) {
    call.error = {502, "worker_failed", "The reply cannot be continued on another worker."};
  }
}

Next Resumption::after_straying() {
  const Seam seam = seam_.value_or(Seam());
  if (seam.way != Seam::Way::by_ids) return seam.way == Seam::Way::replay ? Next::stop : Next::retry_if_sound;
  trusts_ids_ = seam.is_firm && transcript_.blank_bytes != 0;
  if (trusts_ids_) transcript_.blank_bytes = transcript_.blank_tokens = 0;
  return Next::amend;
}

std::unique_ptr<StreamPart> Resumption::make_part() const { return StreamPart::make({request_, transcript_, seam_}); }

void Resumption::account(StreamPart& part) {
  if (!keeps_part_) return;
  is_possible_ = is_possible_ && part.is_kept() && breaks_ < txn_.config.resume.max_resumes;
  txn_.exchange.allowance.release();
  if (!is_possible_) txn_.let_request_go();
  const std::size_t bytes = kBytesOfStream + txn_.exchange.body.capacity() +
                            sizeof(std::uint64_t) * txn_.scan.request.prompt.blocks.capacity() + part.kept_bytes();
  if (part.is_kept() && allowance_.grow_to(bytes)) return;
  if (part.is_kept()) ++txn_.services.counters.resumes_over_limit;
  is_possible_ = keeps_part_ = false;
  part.stop_keeping();
  allowance_.release();
  txn_.let_request_go();
}

std::optional<std::string> Resumption::after_break(const StreamPart& part) {
  transcript_ = Transcript(part.whole());
  ++breaks_;
  trusts_ids_ = true;
  if (transcript_.has_finish_reason) return closing_events(request_, transcript_);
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

bool Resumption::awaits_author(const Router& router) {
  Request& request = txn_.scan.request;
  if (seam_ || !request.continues || request.continues->traits) return false;
  const Worker* worker = router.registry().workers().find(handle_);
  if (worker == nullptr || !worker->healthy || worker->epoch.number != epoch_) return false;
  author_.traits = worker->epoch.traits;
  if (author_.traits) request.continues = std::make_shared<const Author>(author_);
  return !author_.traits;
}

bool Resumption::has_known_author() const {
  return is_vouched_for_ || txn_.services.dispatcher.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(handle_);
    return worker == nullptr || worker->epoch.changes == changes_;
  });
}

}  // namespace kvroute
