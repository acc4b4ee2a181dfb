#include "engine/telemetry/traffic.hpp"

#include <cmath>
#include <numeric>

namespace kvroute {
namespace {

// What the way to a worker and back may take unnoticed.
constexpr double kOverheadS = 0.02;
constexpr std::uint32_t kFewestTimedTokens = 8;
constexpr std::size_t kMaxRefusedTenants = 1000;

std::string_view code_of(const RequestSummary& request) {
  if (!request.error.empty()) return request.error;
  if (request.fate == Fate::cancelled) return request.first_token ? "client_left" : "client_left_unanswered";
  return request.fate == Fate::cut ? "reply_cut" : "worker_error";
}

void add_tokens(Figures& figures, const RequestSummary& request) {
  figures.prompt_tokens += request.used.prompt_tokens;
  figures.cached_tokens += request.hit_tokens();
  if (request.are_hits_reported) {
    figures.reported_prompt_tokens += request.used.prompt_tokens;
    figures.reported_cached_tokens += request.used.cached_tokens;
  }
  figures.reusable_tokens += request.reusable_tokens();
  figures.recomputed_tokens += request.recomputed_tokens();
}

void add_request(Figures& figures, const RequestSummary& request) {
  ++figures.fates.at(static_cast<std::size_t>(request.fate));
  if (request.fate == Fate::refused && request.cause_of_refusal() == Tally::fleet_full) ++figures.shed;
  if (request.is_streamed && request.first_token) figures.first_token.add(to_seconds(*request.first_token));
  if (request.fate == Fate::ok && request.used.requests != 0) figures.reply.add(to_seconds(request.total));
  add_tokens(figures, request);
}

Fate fate_of(const AttemptSummary& attempt) {
  if (attempt.outcome == Outcome::ok) return Fate::ok;
  if (attempt.outcome == Outcome::cancelled) return Fate::cancelled;
  if (attempt.outcome == Outcome::refused) return attempt.is_workers_fault ? Fate::refused : Fate::invalid;
  return attempt.first_token ? Fate::cut : Fate::failed;
}

void time_worker(WorkerFigures& figures, const RequestSummary& request, const AttemptSummary& last) {
  const CostModel costs = last.worker->costs.value_or(CostModel());
  const auto tokens = static_cast<double>(request.used.prompt_tokens);
  const auto written = static_cast<double>(request.used.completion_tokens);
  const double step_s = 2 * costs.decode_step_s(1, tokens);
  const double nominal_s = kOverheadS + costs.prefill_s(static_cast<double>(request.hit_tokens()), tokens, 0) +
                           (request.is_streamed ? 0 : written * step_s);
  const Time now = request.arrived + request.total;
  const Duration first_token = last.first_token.value_or(last.ended);
  figures.begins.add(to_seconds(first_token - last.began - last.knowledge - last.kv_load), nominal_s, now);
  if (request.is_streamed && written >= kFewestTimedTokens)
    figures.writes.add(to_seconds(last.ended - first_token), written * step_s, now);
}

}  // namespace

std::uint64_t Figures::requests() const { return std::accumulate(fates.begin(), fates.end(), std::uint64_t{0}); }

std::string Figures::source_of_hits() const {
  if (reported_prompt_tokens == 0) return "predicted";
  return reported_prompt_tokens == prompt_tokens
             ? "measured"
             : fmt::format("{}% measured", 100 * reported_prompt_tokens / prompt_tokens);
}

Figures Figures::since(const Figures& earlier) const {
  Figures added = *this;
  for (std::size_t i = 0; i < fates.size(); ++i) added.fates.at(i) -= earlier.fates.at(i);
  added.first_token = first_token.since(earlier.first_token);
  added.reply = reply.since(earlier.reply);
  for (const auto sum :
       {&Figures::shed, &Figures::prompt_tokens, &Figures::cached_tokens, &Figures::reusable_tokens,
        &Figures::recomputed_tokens, &Figures::reported_prompt_tokens, &Figures::reported_cached_tokens})
    added.*sum -= earlier.*sum;
  return added;
}

// A geometric mean, which one outlier hardly moves.
void Lateness::add(double took_s, double nominal_s, Time now) {
  samples = std::min(samples + 1, 16U);
  ratio *= std::pow(std::max(took_s / std::max(nominal_s, 1e-6), 1.0) / ratio, 1.0 / samples);
  at = now;
}

std::pair<const std::string, Figures>& Traffic::entry_of(UsedName model) {
  if (const auto found = sums_.models.find(model.text); found != sums_.models.end()) return *found;
  return *sums_.models
              .try_emplace(std::string(model.is_listed && sums_.models.size() < kMaxModels ? model.text : kOtherName))
              .first;
}

CountsByName Traffic::forget_refused_tenants() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(sums_.refused_tenants, {});
}

bool Traffic::add(const RequestSummary& request, UsedName model) {
  const std::scoped_lock lock(mutex_);
  auto& [name, of_model] = entry_of(model);
  add_request(sums_.all, request);
  add_request(of_model, request);
  if (request.fate != Fate::ok) ++sums_.mishaps[{request.fate, request.status, code_of(request)}];
  if (CountsByName& tenants = sums_.refused_tenants; request.fate == Fate::refused)
    ++tenants[tenants.size() < kMaxRefusedTenants || tenants.contains(request.tenant) ? request.tenant
                                                                                      : std::string(kOtherName)];
  for (const AttemptSummary& attempt : request.attempts) {
    WorkerFigures& figures = sums_.workers[attempt.worker->id];
    ++figures.fates.at(static_cast<std::size_t>(fate_of(attempt)));
    if (request.is_streamed && attempt.first_token)
      figures.first_token.add(to_seconds(*attempt.first_token - attempt.began));
    if (&attempt != &request.attempts.back() || request.used.requests == 0) continue;
    add_tokens(figures, request);
    if (attempt.first_token)
      (attempt.kind == LegKind::decode ? sums_.workers[attempt.source] : figures).prefill_s += attempt.prefill_s;
    if (attempt.outcome == Outcome::ok && attempt.source.empty()) time_worker(figures, request, attempt);
  }
  return model.is_listed || name != kOtherName;
}

void Traffic::end_survey() {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, figures] : sums_.workers) figures.streams = std::exchange(figures.surveyed, {});
}

void Traffic::note_stream(const std::string& worker, bool is_silent) {
  const std::scoped_lock lock(mutex_);
  OpenStreams& streams = sums_.workers[worker].surveyed;
  streams = {streams.all + 1, streams.silent + (is_silent ? 1 : 0)};
}

double Traffic::note_prompt(const Request& request) {
  constexpr std::uint64_t kCount = 0xFFFF;
  constexpr std::size_t kOpeningBlocks = 16;
  const Prompt& prompt = request.prompt;
  const std::size_t blocks = std::min<std::size_t>(prompt.size / prompt.block_size, prompt.blocks.size());
  if (blocks < 2) return 0;
  std::size_t known = 0;
  // A client that sends its conversation as one message has another opening each time.
  for (const std::uint64_t key : {request.conversation(), prompt.blocks[std::min(blocks - 1, kOpeningBlocks) - 1]}) {
    // The last whole block may hold the end of the last message, which the next turn has not.
    const std::uint64_t last = last_prompts_[key % last_prompts_.size()].exchange(
        (prompt.blocks[blocks - 2] & ~kCount) | (blocks - 1), std::memory_order_relaxed);
    const std::size_t count = last & kCount;
    if (count != 0 && count <= blocks && ((prompt.blocks[count - 1] ^ last) & ~kCount) == 0)
      known = std::max(known, count);
  }
  return static_cast<double>(known * prompt.block_size) / static_cast<double>(prompt.size);
}

void Traffic::follow(const std::set<std::string_view>& models, const std::set<std::string_view>& workers) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(sums_.workers, [&](const auto& each) { return !workers.contains(each.first); });
  for (const std::string_view worker : workers) sums_.workers.try_emplace(std::string(worker));
  for (const std::string_view model : models) entry_of({model, true});
}

Traffic::Reading Traffic::read() const {
  const std::scoped_lock lock(mutex_);
  return sums_;
}

}  // namespace kvroute
