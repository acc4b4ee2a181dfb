// A routing core with the real loader, and short ways to fill it.
#pragma once

#include "engine/admission/router.hpp"
#include "support.hpp"

namespace kvroute {

inline constexpr Time kStart{std::chrono::hours(1)};

struct StoredItem {
  std::string id;
  std::uint32_t length = 100;
  bool kv_ready = true;
};

class TestFleet : public Router {
 public:
  explicit TestFleet(const std::string& strategy, const std::string& config = "{}", RouterSettings settings = {})
      : Router(Catalog({fixture_folder()}), with_strategy(std::move(settings), {strategy, config})) {}
  TestFleet(StrategyChoice choice, RouterSettings settings, const std::string& folder = fixture_folder())
      : Router(Catalog({folder}), with_strategy(std::move(settings), std::move(choice))) {}

  // Tests may edit a node directly.
  Worker& put(WorkerSpec spec) { return *registry().workers().find(Router::put(std::move(spec)).handle); }
  Kdn& put(KdnSpec spec) { return *registry().kdns().find(Router::put(std::move(spec)).handle); }

  Worker& worker(const std::string& id, std::vector<std::string> models = {}) {
    return put(WorkerSpec{.id = id, .models = std::move(models)});
  }

  Kdn& kdn(KdnSpec spec, const std::vector<StoredItem>& items) {
    auto index = std::make_shared<KnowledgeIndex>();
    for (const StoredItem& item : items)
      index->put({.key = KnowledgeId(item.id).key, .length = item.length, .kv_ready = item.kv_ready});
    Kdn& added = put(std::move(spec));
    added.index = index;
    added.stale = false;
    return added;
  }

  Leg place(const Request& request = {}, Time now = kStart) { return std::get<Plan>(route(request, now)).last(); }

  // Places a request and finishes it.
  Leg serve(const Request& request = {}, Time now = kStart) {
    Leg leg = place(request, now);
    finish(leg.booking, Outcome::ok, now);
    return leg;
  }

  Plugin& strategy() const { return first_pool().strategy()->picker(); }
  Json debug() { return parse_json(strategy().debug_json()); }

 private:
  static RouterSettings with_strategy(RouterSettings settings, StrategyChoice choice) {
    settings.strategy = std::move(choice);
    return settings;
  }
};

// A stream of `tokens` token ids. Equal `content` means an equal prefix.
inline Request prompt_of(std::uint32_t tokens, std::uint64_t content) {
  Request request{.prompt = {.size = tokens, .block_size = 512, .in_tokens = true}, .streamed = true};
  while (request.prompt.blocks.size() * 512 < tokens)
    request.prompt.blocks.push_back(mix(mix(0, content), request.prompt.blocks.size()));
  return request;
}

inline Request asking_for(const std::vector<std::string>& ids) {
  Request request;
  for (const std::string& id : ids) request.knowledge.emplace_back(id);
  return request;
}

}  // namespace kvroute
