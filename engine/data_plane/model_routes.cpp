#include "engine/data_plane/model_routes.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "engine/pipeline/upstream.hpp"
#include "engine/probes/models.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxWorkersAsked = 64;
constexpr std::size_t kMaxListBytes = 16 << 20;

using Specs = std::vector<std::shared_ptr<const WorkerSpec>>;

Specs keyed_workers(const Registry& registry, const Config& config) {
  Specs specs;
  for (const Worker* worker : registry.workers().all()) {
    const bool is_another_rank = !specs.empty() && specs.back()->url == worker->spec->url;
    if (worker->models_need_key && worker->models.empty() && worker->healthy && !is_another_rank &&
        gets_clients_key(*worker->spec, config) && specs.size() < kMaxWorkersAsked)
      specs.push_back(worker->spec);
  }
  return specs;
}

// Several workers' lists, fetched at once.
struct Listing {
  Listing(http::Client& by, Time until) : client(by), deadline(until) {}

  http::Client& client;
  std::string headers;
  Time deadline;
  std::vector<http::Fetched> replies;
  std::size_t pending = 0;
  io::Signal done{client.loop()};
};

// The parameters keep both alive, should the loop stop while the caller waits.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> fetch_list(std::shared_ptr<Listing> listing, std::shared_ptr<const WorkerSpec> worker, std::size_t place) {
  const http::Call call{&worker->url, "GET", "/v1/models", listing->headers, "", listing->deadline};
  listing->replies[place] = co_await listing->client.fetch(call, kMaxListBytes);
  if (--listing->pending == 0) listing->done.notify();
}

std::string card_of(const Model& model) {
  if (!model.card.empty()) return model.card;
  return fmt::format(R"({{"id":{},"object":"model","created":0,"owned_by":"kvroute"}})", json_string(model.id));
}

http::Response all_cards(const std::vector<Model>& models) {
  std::string cards;
  std::set<std::string_view> seen;
  for (const Model& model : models) {
    if (seen.insert(model.id).second) cards.append(cards.empty() ? "" : ",").append(card_of(model));
  }
  return {200, R"({"object":"list","data":[)" + cards + "]}"};
}

http::Response one_card(const ModelList& models, std::string_view id) {
  const ModelMatch match = models.match({id});
  const auto found = std::ranges::find(models.all(), match.adapter.empty() ? match.base : match.adapter, &Model::id);
  if (match.fit >= ModelFit::respelled && found != models.all().end()) return {200, card_of(*found)};
  Refusal refusal{Refusal::Reason::unknown_model};
  for (const Model& model : models.all()) refusal.models.push_back(model.id);
  return error_for(refusal, id).response(Api::other);
}

}  // namespace

io::Task<http::Response> list_models(Dispatcher& dispatcher, http::Client& client, const Config& config,
                                     const http::Headers& headers, std::string id) {
  std::vector<Model> models;
  const Specs keyed = dispatcher.with([&](const Router& core, Time now) {
    for (const Model* model : core.registry().models(now)) models.push_back(*model);
    return keyed_workers(core.registry(), config);
  });

  // What a client's key shows is for that client alone, so none of it is kept.
  if (!keyed.empty()) {
    const auto listing = std::make_shared<Listing>(client, io::now() + config.probes.timeout);
    headers.forward(listing->headers, [](std::string_view name) { return !http::is_credential(name); });
    listing->replies.resize(listing->pending = keyed.size());
    for (std::size_t i = 0; i < keyed.size(); ++i) client.loop().spawn(fetch_list(listing, keyed[i], i));
    co_await listing->done.wait();
    bool refused = false;
    for (const http::Fetched& reply : listing->replies) {
      if (reply.ok()) std::ranges::move(read_models(try_parse_json(reply.body)), std::back_inserter(models));
      refused = refused || reply.status == 401 || reply.status == 403;
    }
    if (refused && models.empty()) {
      co_return ApiError{401, "invalid_api_key", "The workers need a key. Send it as Authorization: Bearer KEY."}
          .response(Api::other);
    }
  }
  co_return id.empty() ? all_cards(models) : one_card(ModelList(std::move(models)), id);
}

}  // namespace kvroute
