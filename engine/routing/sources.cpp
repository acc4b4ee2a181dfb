#include "engine/routing/sources.hpp"

#include "engine/routing/pool.hpp"

namespace kvroute {
namespace {

// After so many failed transfers a request is served whole, if its worker can do that, and else it is given up.
constexpr std::size_t kMostFailures = 2, kMostFailuresIfForced = 4;

constexpr std::array kTransferKinds = {TransferKind::split, TransferKind::pull};

bool is_no_candidate(const Worker& worker) { return worker.draining || worker.spec->role == Role::prefill; }

}  // namespace

bool Sources::can_move_kv() const {
  return !context_.registry().kv_movers().empty() && context_.request().generates && !context_.workers().empty();
}

bool Sources::can_give(const Worker& worker) const {
  const Request& request = context_.request();
  return worker.spec->transfer.connector != Connector::none && worker.healthy && !worker.asleep &&
         context_.now() <= worker.expires_at && worker.health.is_trusted(context_.now()) &&
         worker.spec->has_labels(request.required_labels) &&
         std::ranges::count(request.failed_sources, worker.handle) == 0 &&
         std::ranges::count(request.failed_workers, worker.handle) == 0 &&
         may_serve(worker, request.model_request(), ModelFit::base_only);
}

// A pool of prefill workers alone is never chosen for a request, so it works for all the others.
void Sources::find_others(std::vector<Worker*>& out) const {
  if (!can_move_kv()) return;
  const auto& [workers, decodes] = context_.registry().other_sources();
  for (Worker* worker : workers) {
    if ((worker->pool == context_.workers().front()->pool || !decodes[worker->pool]) && can_give(*worker))
      out.push_back(worker);
  }
}

void Sources::find_workers() {
  workers_.clear();
  views_.clear();
  if (!can_move_kv()) return;
  const auto add = [this](const Context& from, std::size_t i) {
    workers_.push_back(from.workers()[i]);
    views_.push_back(context_.view_of(*workers_.back()));
    views_.back().added_s = from.candidates().workers[i]->added_s;
  };
  for (std::size_t i = 0; i < context_.workers().size(); ++i) {
    if (!is_no_candidate(*context_.workers()[i]) && can_give(*context_.workers()[i])) add(context_, i);
  }
  for (std::size_t i = 0; allowed_ != nullptr && i < allowed_->workers().size(); ++i) add(*allowed_, i);
  if (allowed_ == nullptr) find_others(workers_);
  while (views_.size() < workers_.size()) views_.push_back(context_.view_of(*workers_[views_.size()]));
}

const kvr_sources& Sources::view() {
  if (view_.struct_size != 0) return view_;
  find_workers();
  const std::size_t count = workers_.size();
  pointers_.resize(count);
  cached_tokens_.resize(count);
  for (std::vector<double>* each : {&work_s_, &prefill_s_}) each->resize(count);
  for (std::vector<std::uint8_t>* each : {&can_prefill_, &is_computed_}) each->resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Worker& worker = *workers_[i];
    const BlockChain& chain = context_.prompt().chain();
    const PrefixIndex::Hit hit = context_.registry().prefixes().hit(chain, worker);
    pointers_[i] = &views_[i];
    cached_tokens_[i] = hit.tokens;
    is_computed_[i] = hit.confirmed || hit.is_exact || worker.backlog.all().count == 0 ? 1 : 0;
    const double load_s = worker.load_costs.seconds(hit.offloaded);
    work_s_[i] = worker.costs().work_s(hit.tokens, chain.tokens) + load_s;
    prefill_s_[i] =
        worker.costs().prefill_s(hit.tokens, chain.tokens, static_cast<double>(views_[i].active_tokens)) + load_s;
    // Among workers that can pull, a split would only add the source's queue. SGLang fixes a server's role at its
    // start.
    const Connector connector = worker.spec->transfer.connector;
    const bool has_role =
        worker.spec->role == Role::prefill ||
        (worker.spec->role == Role::both && (connector == Connector::nixl || connector == Connector::mooncake));
    can_prefill_[i] = has_role && context_.request().may_be_split && can_do(connector, TransferKind::split) &&
                              worker.usable(context_.now()) && chain.tokens < worker.models.max_length()
                          ? 1
                          : 0;
  }
  return view_ = {sizeof view_,       static_cast<std::uint32_t>(count),
                  pointers_.data(),   cached_tokens_.data(),
                  work_s_.data(),     prefill_s_.data(),
                  can_prefill_.data()};
}

WorkerGate::Question Sources::question(TransferKind kind, std::uint32_t source, std::uint32_t reader) const {
  return {kind, context_.request(), *workers_[source], *context_.workers()[reader]};
}

bool Sources::may_give(TransferKind kind, std::uint32_t source, const Worker& reader) const {
  const Request& request = context_.request();
  const Worker& giver = *workers_[source];
  const Connector connector = reader.spec->transfer.connector;
  if (&giver == &reader || giver.spec->transfer.connector != connector || !can_do(connector, kind)) return false;
  if (kind == TransferKind::pull ? is_computed_[source] == 0
                                 : can_prefill_[source] == 0 || reader.spec->role == Role::prefill)
    return false;
  if (reader.spec->needs_prefill_leg()) return request.failed_sources.size() < kMostFailuresIfForced;
  return request.is_simple && !request.stored_response && !request.continues &&
         request.failed_sources.size() < kMostFailures &&
         !reader.transfers.failed_sources.is_paused(giver.handle.slot, context_.now());
}

// llama.cpp moves a whole slot.
std::uint32_t Sources::moved_tokens(std::uint32_t gained, std::uint32_t source) const {
  return workers_[source]->spec->transfer.connector == Connector::llama_cpp ? context_.prompt().chain().tokens : gained;
}

std::optional<Sources::Move> Sources::offer(TransferKind kind, std::uint32_t source, std::uint32_t reader) {
  if (source >= view().count || reader >= context_.workers().size()) return std::nullopt;
  const Worker &giver = *workers_[source], &taker = *context_.workers()[reader];
  const std::uint32_t tokens = context_.prompt().chain().tokens, own = context_.prefix()->cached_tokens[reader];
  const std::uint32_t held = kind == TransferKind::split ? tokens - 1 : cached_tokens_[source];
  if ((held <= own && !taker.spec->needs_prefill_leg()) || !may_give(kind, source, taker)) return std::nullopt;

  const Time now = context_.now();
  const Ruling& ruling = gate_.assess(question(kind, source, reader));
  const double token_s = context_.registry().link_token_s(taker, now).value_or(taker.stated_link_token_s());
  double wait_s = to_seconds(std::max({giver.transfers.sends_until, taker.transfers.receives_until, now}) - now);
  // llama.cpp's source has to take the request, to bring the prefix into a slot.
  if (giver.spec->transfer.connector == Connector::llama_cpp) wait_s += views_[source].backlog_s;
  const CostModel costs = taker.costs();
  const auto beside = static_cast<double>(context_.candidates().workers[reader]->active_tokens);
  return Move{kind,
              source,
              {.struct_size = sizeof(kvr_transfer),
               .allowed = ruling.allowed ? 1U : 0U,
               .verdict = static_cast<std::uint32_t>(ruling.verdict),
               .tokens = held - own,
               .wait_s = wait_s,
               .seconds = LinkSpeed::kLatencyS + token_s * moved_tokens(held - own, source),
               .work_s = costs.work_s(held, tokens),
               .prefill_s = costs.prefill_s(held, tokens, beside)}};
}

std::optional<Sources::Move> Sources::named_by(const kvr_decision& decision) {
  std::optional<Move> move;
  if (decision.prefill_worker != KVR_NONE) {
    move = offer(TransferKind::split, decision.prefill_worker, decision.worker);
  } else if (decision.kv_source != KVR_NONE) {
    move = offer(TransferKind::pull, decision.kv_source, decision.worker);
  }
  return move && move->price.allowed != 0 ? move : std::nullopt;
}

// A prefill on a decode worker counts twice, since it holds up the replies that the worker is there for.
std::optional<Sources::Move> Sources::quickest(std::uint32_t reader) {
  if (view().count == 0) return std::nullopt;
  const kvr_worker& taker = *context_.candidates().workers[reader];
  const auto here_s = [&](double work_s, double prefill_s) {
    return prefill_s + (taker.role >= KVR_ROLE_DECODE ? std::max(work_s - taker.step_s, 0.0) : 0);
  };
  const kvr_prefix& own = *context_.prefix();
  double best_s = taker.role == KVR_ROLE_DECODE_ONLY
                      ? HUGE_VAL
                      : taker.backlog_s + here_s(own.work_s[reader], own.prefill_s[reader]);
  std::optional<Move> best;
  for (std::uint32_t seen = 0; seen < view_.count; ++seen) {
    const auto source = static_cast<std::uint32_t>((context_.candidates().placements + seen) % view_.count);
    // The strategy has preferred the reader to the other candidates.
    const bool splits = views_[source].role == KVR_ROLE_PREFILL || taker.role >= KVR_ROLE_DECODE;
    for (const TransferKind kind : kTransferKinds) {
      const std::optional<Move> move =
          kind == TransferKind::pull || splits ? offer(kind, source, reader) : std::nullopt;
      if (!move || move->price.allowed == 0) continue;
      const double link_s = move->price.wait_s + move->price.seconds;
      const double took_s =
          here_s(move->price.work_s, move->price.prefill_s) + link_s +
          (kind == TransferKind::split ? views_[source].backlog_s + prefill_s_[source] + views_[source].added_s
                                       : taker.backlog_s);
      if (took_s < best_s) std::tie(best_s, best) = std::tie(took_s, move);
    }
  }
  return best;
}

std::optional<Sources::Move> Sources::settle(const kvr_decision& decision) {
  if (const std::optional<Move> named = named_by(decision)) return named;
  const bool is_open =
      decision.prefill_worker == KVR_NONE && decision.kv_source == KVR_NONE && (decision.flags & KVR_WHOLE) == 0;
  return is_open || context_.workers()[decision.worker]->spec->needs_prefill_leg() ? quickest(decision.worker)
                                                                                   : std::nullopt;
}

bool Sources::has_prefill_for(std::uint32_t reader) {
  for (std::uint32_t source = 0; source < view().count; ++source) {
    if (const auto move = offer(TransferKind::split, source, reader); move && move->price.allowed != 0) return true;
  }
  return false;
}

std::optional<Incoming> Sources::grant(const Move& move, std::uint32_t reader) {
  std::optional<TransferGrant> granted = gate_.grant(question(move.kind, move.source, reader));
  if (!granted) return std::nullopt;
  const kvr_worker& taker = *context_.candidates().workers[reader];
  const double prefill_s =
      move.kind == TransferKind::split ? views_[move.source].backlog_s + prefill_s_[move.source] : 0;
  return Incoming{
      *std::move(granted), move.price.tokens,  moved_tokens(move.price.tokens, move.source),
      move.price.wait_s,   move.price.seconds, prefill_s + taker.backlog_s + context_.prefix()->prefill_s[reader],
      taker.step_s};
}

std::string Sources::count_denial(std::uint32_t reader) {
  for (std::uint32_t source = 0; source < view().count; ++source) {
    for (const TransferKind kind : kTransferKinds) {
      const std::optional<Move> move = offer(kind, source, reader);
      if (!move || move->price.allowed != 0) continue;
      const Ruling& denied = ruling(*move, reader);
      gate_.count_denial(denied);
      return fmt::format("from {}: {}", workers_[source]->spec->id, denied.reason);
    }
  }
  return "";
}

}  // namespace kvroute
