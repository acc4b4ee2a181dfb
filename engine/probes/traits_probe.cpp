#include "engine/probes/traits_probe.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/probes/capability_probe.hpp"

namespace kvroute {
namespace {

// A prompt may have to wait in the engine's queue.
constexpr std::chrono::seconds kGenerationTimeout(120);
constexpr std::size_t kMaxAnswerBytes = 16 << 20;

struct Asker {
  io::Task<http::Fetched> operator()(std::string route, std::string body) const {
    std::string lines = headers;
    if (!body.empty()) lines += http::kJsonContentType;
    const Time deadline = io::now() + (body.empty() ? timeout : kGenerationTimeout);
    const http::Call call{&url, body.empty() ? "GET" : "POST", route, lines, body, deadline, &cancel};
    co_return co_await client.fetch(call, kMaxAnswerBytes);
  }

  http::Client& client;
  Url url;
  Duration timeout;
  io::Cancel& cancel;
  std::string headers;
};

// An engine that cannot give log-probabilities may say so with a 500.
bool may_pass(unsigned status, bool is_first_try) {
  return status == 0 || status == 429 || status >= 502 || (status == 500 && is_first_try);
}

std::uint64_t key_of(const EngineTraits& traits) {
  return hash64(to_text(Json::array({traits.stated, traits.weights ? traits.weights->json() : Json()})));
}

}  // namespace

io::Task<std::variant<EngineTraits, std::string>> probe_traits(http::Client& client, TraitsOrder order,
                                                               io::Cancel& cancel) {
  const WorkerSpec& worker = *order.worker;
  Asker asker{client, worker.url, order.timeout, cancel};
  http::add_bearer(asker.headers, worker.api_key);
  if (worker.rank) http::add_header(asker.headers, "X-Data-Parallel-Rank", std::to_string(*worker.rank));
  const AskEngine ask = asker;
  CapabilityDraft draft = co_await probe_capabilities(ask);
  if (draft.may_be_incomplete) co_return "it does not answer on all of its routes";
  EngineTraits traits = std::move(draft.traits);
  if (!order.model.empty()) traits.model = order.model;

  traits.was_weighed = order.wants_weights;
  if (order.wants_weights && worker.serves_alone()) {
    Weighing weighing = co_await measure_weights(ask, traits.model, traits.has_slots);
    if (weighing.status == 401 || weighing.status == 403)
      co_return "it wants a key for its weights signature; check its api_key_env";
    if (!weighing.signature && may_pass(weighing.status, order.is_first_try))
      co_return "for its weights signature, it " + weighing.problem;
    if (!weighing.signature && !order.is_known)
      log::warn("the weights of worker {} are unknown: it {}", worker.id, weighing.problem);
    traits.has_refused_weighing = !weighing.signature && weighing.status != 200;
    traits.weights = std::move(weighing.signature);
  }
  if (worker.transfer.connector == Connector::mooncake && worker.role != Role::decode) {
    const Asker bootstrap{client, {worker.transfer_host(), worker.transfer.port}, order.timeout, cancel};
    const http::Fetched reply = co_await bootstrap("/query", "");
    traits.engine_id =
        text_at(member(try_parse_json(reply.body), std::to_string(worker.rank.value_or(0))), "engine_id");
    if (traits.engine_id.empty())
      co_return fmt::format("{}/query {}", bootstrap.url.text(),
                            reply.ok() ? "does not list its rank" : reply.problem());
  }
  traits.key = key_of(traits);
  co_return traits;
}

}  // namespace kvroute
