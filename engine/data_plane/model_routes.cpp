#include "engine/data_plane/model_routes.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "engine/pipeline/access.hpp"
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

const Model* find_model(const ModelList& models, std::string_view id) {
  const ModelMatch match = models.match({id});
  const auto found = std::ranges::find(models.all(), match.adapter.empty() ? match.base : match.adapter, &Model::id);
  return match.fit >= ModelFit::respelled && found != models.all().end() ? &*found : nullptr;
}

// Clients size their prompts by max_model_len, so a name has the least of its models'.
std::string card_of_name(const std::string& name, const ModelRule& rule, const ModelList& models) {
  if (const Model* own = rule.split.empty() ? find_model(models, name) : nullptr) return card_of(*own);
  std::uint32_t length = kNoLengthLimit;
  for (const ModelRule::Side& side : rule.split) {
    const Model* model = side.weight > 0 ? find_model(models, side.model) : nullptr;
    if (model != nullptr) length = std::min(length, model->max_length);
  }
  std::string card = card_of({.id = name});
  if (length != kNoLengthLimit) add_member(card, fmt::format(R"("max_model_len":{})", length));
  return card;
}

http::Response all_cards(const ModelList& models, const Config& config, const Principal& who) {
  std::string cards;
  std::set<std::string_view> seen;
  const auto add = [&](const std::string& name, const Model* own) {
    if (!who.policy->may_use(name) || !seen.insert(name).second) return;
    const ModelRule* rule = config.models.find(name);
    cards.append(cards.empty() ? "" : ",").append(rule != nullptr ? card_of_name(name, *rule, models) : card_of(*own));
  };
  for (const Model& model : models.all()) add(model.id, &model);
  for (const auto& [name, rule] : config.models.rules()) {
    if (!is_glob(name)) add(name, nullptr);
  }
  // A tenant's list may have names that only a glob stands for.
  for (const std::string& name : who.policy->models ? std::span(*who.policy->models) : std::span<const std::string>()) {
    if (!is_glob(name) && config.models.find(name) != nullptr) add(name, nullptr);
  }
  return {200, R"({"object":"list","data":[)" + cards + "]}"};
}

http::Response one_card(const ModelList& models, const Config& config, const Principal& who, const std::string& id) {
  if (who.policy->may_use(id)) {
    if (const ModelRule* rule = config.models.find(id)) return {200, card_of_name(id, *rule, models)};
    if (const Model* model = find_model(models, id)) return {200, card_of(*model)};
  }
  Refusal refusal{Refusal::Reason::unknown_model};
  for (const Model& model : models.all()) refusal.models.push_back(model.id);
  refusal.models = names_on_offer(config, who, std::move(refusal.models));
  return error_for(refusal, id).response(Api::other);
}

}  // namespace

io::Task<http::Response> list_models(Dispatcher& dispatcher, http::Client& client, const Config& config,
                                     const Principal& who, const http::Headers& headers, std::string id) {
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
  const ModelList list(std::move(models));
  co_return id.empty() ? all_cards(list, config, who) : one_card(list, config, who, id);
}

}  // namespace kvroute
