#include "engine/pipeline/phases.hpp"

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/budget.hpp"
#include "engine/pipeline/keep_alive.hpp"
#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/open_transactions.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/protocol/plain_request.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;

std::string request_id(const http::Head& head) {
  const std::string_view given = head.headers.find("x-request-id").value_or("");
  return given.empty() || given.size() > kMaxRequestIdBytes ? random_hex(32) : std::string(given);
}

// Returns false, with the error in the sink, if the KDNs that were there before a restart are still missing.
io::Task<bool> await_kdns(Transaction& txn, ReplySink& sink) {
  constexpr std::chrono::seconds kLongestWait(6);  // CacheRoute's KDNs send a heartbeat every five.
  const std::function<bool()> may_go_on = [&txn] {
    return txn.cancel.requested() || txn.services.dispatcher.with([&](const Router& router, Time now) {
      return !awaits_knowledge(router.registry(), txn.scan.request, now);
    });
  };
  if (may_go_on()) co_return true;
  co_await txn.exchange.loop.wait_for(may_go_on, io::now() + kLongestWait);
  if (may_go_on()) co_return true;
  sink.keep_fallback({503, "knowledge_pending", "The router has restarted, and has yet to hear from its KDNs."});
  co_return false;
}

// Adds the knowledge that retrieval finds for the request's question.
io::Task<> enrich(Transaction& txn, ReplySink& sink) {
  http::Exchange& exchange = txn.exchange;
  std::string question;
  const std::function<void()> read = [&] {
    PlainRequest plain = read_plain_request(exchange.body);
    if (!plain.is_token_ids) question = std::move(plain.question);
  };
  co_await txn.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  const Retrieval outcome =
      co_await txn.services.retriever.retrieve(txn.client, question, txn.scan.request, txn.cancel);
  sink.add_header("x-kvroute-retrieval", name_of(outcome));
}

io::Task<bool> authorize_and_charge(Transaction& txn, ReplySink& sink) {
  std::optional<ApiError> error;
  const std::function<void()> check = [&] { error = authorize(txn); };
  co_await txn.services.pool.run_if_large(txn.exchange.body.size(), txn.exchange.loop, check);
  if (!error) error = charge(txn, sink);
  if (!error) begin_metering(txn);
  if (error) sink.keep_fallback(*error);
  co_return !error;
}

}  // namespace

Route resolve(const Config& config, const http::Head& head) {
  Route route = find_route(head.method, head.path(), config.routes);
  // Without keys, objects have no owners, and are searched for.
  if (!config.tenants.do_keys_decide() &&
      (route.ownership == Ownership::object || route.ownership == Ownership::stream))
    route.id.clear();
  return route;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the config and the route for the txn.
io::Task<> run_pipeline(Services& services, std::shared_ptr<const Config> config, Route route, Principal who,
                        http::Client& client, http::Exchange& exchange) {
  Transaction txn{services, *config, client, exchange, route, request_id(exchange.head), io::now(), who};
  add_open_transaction(txn);
  if (config->tracing.otlp)
    txn.summary.trace = join_trace(exchange.head.headers.find("traceparent").value_or(""), config->tracing.sample);
  ReplySink sink(txn);
  std::optional<KeepAlive> keep_alive;
  try {
    bool may_go_on = co_await parse(txn, sink);
    if (may_go_on) may_go_on = co_await authorize_and_charge(txn, sink);
    txn.summary.parse = txn.age();
    if (may_go_on && KeepAlive::is_for(txn)) keep_alive.emplace(txn, sink);
    if (may_go_on && (txn.scan.wants_retrieval || !txn.scan.request.knowledge.empty())) {
      may_go_on = co_await await_kdns(txn, sink);
      if (may_go_on && txn.scan.wants_retrieval) co_await enrich(txn, sink);
      txn.summary.enrich = txn.age() - txn.summary.parse;
    }
    if (may_go_on && txn.route.is_for_all) {
      co_await call_all_servers(txn, sink);
    } else if (may_go_on) {
      co_await make_attempts(txn, sink);
    }
    if (txn.is_aborted && txn.cancel.requested()) answer_as_aborted(txn, sink);
    // The client of a stream that has begun is told of its break, and of nothing that has failed since.
    if (sink.relay() != nullptr) sink.drop_fallback();
  } catch (const std::exception& error) {
    txn.legs = nullptr;
    log::at(log::Level::error, "internal error at {}: {}", exchange.head.path(), error.what());
    sink.keep_fallback({500, "internal_error", "The router has failed on this request. Its log says why."});
  }
  if (keep_alive) co_await keep_alive->stop();
  co_await finish(txn, sink);
}

}  // namespace kvroute
