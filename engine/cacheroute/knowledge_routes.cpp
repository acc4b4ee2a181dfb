#include "engine/cacheroute/knowledge_routes.hpp"

#include "engine/cacheroute/node_routes.hpp"
#include "engine/knowledge/kdn_protocol.hpp"

namespace kvroute {
namespace {

std::vector<Kdn> live_kdns(Dispatcher& dispatcher) {
  std::vector<Kdn> live;
  dispatcher.with([&](const Router& router, Time now) {
    for (const Kdn* kdn : router.registry().kdns().all()) {
      if (now <= kdn->expires_at) live.push_back(*kdn);
    }
  });
  return live;
}

bool are_small(std::span<const Kdn> kdns) {
  return std::ranges::all_of(kdns, [](const Kdn& kdn) { return kdn.index->size() < 100'000; });
}

// The record of the first KDN that has the item.
const KnowledgeItem* find_in(std::span<const Kdn> kdns, KnowledgeKey key) {
  for (const Kdn& kdn : kdns) {
    if (const KnowledgeItem* item = kdn.index->find(key)) return item;
  }
  return nullptr;
}

template <class Visit>
void for_each_in_union(std::span<const Kdn> kdns, Visit visit) {
  for (std::size_t k = 0; k < kdns.size(); ++k) {
    kdns[k].index->for_each([&](const KnowledgeItem& item) {
      if (find_in(kdns.first(k), item.key) == nullptr) visit(item);
    });
  }
}

// How the union of some KDNs' items has changed. It walks them all, so it is work for the pool.
Json changes(std::span<const Kdn> before, std::span<const Kdn> after) {
  std::size_t added = 0, updated = 0, removed = 0, entries = 0;
  for_each_in_union(after, [&](const KnowledgeItem& item) {
    const KnowledgeItem* old = find_in(before, item.key);
    ++entries;
    added += old == nullptr ? 1 : 0;
    updated += old != nullptr && old->stamp != item.stamp ? 1 : 0;
  });
  for_each_in_union(before, [&](const KnowledgeItem& item) { removed += find_in(after, item.key) == nullptr ? 1 : 0; });
  return {{"added", added}, {"updated", updated}, {"removed", removed}, {"entries", entries}};
}

io::Task<http::Response> refresh(const KnowledgeRoutes& parts) {
  const std::vector<Kdn> before = live_kdns(parts.dispatcher);
  if (before.empty()) co_return json_response({{"ok", false}, {"reason", "no alive kdn in pool"}});
  std::vector<KdnHandle> handles;
  handles.reserve(before.size());
  for (const Kdn& kdn : before) handles.push_back(kdn.handle);
  const std::vector<RefreshStatus> statuses = co_await parts.refresher.refresh_now(handles);

  std::vector<Kdn> after = before;
  parts.dispatcher.with([&](const Router& router, Time) {
    for (Kdn& kdn : after) {
      if (const Kdn* current = router.registry().kdns().find(kdn.handle)) kdn = *current;
    }
  });
  const auto failed = static_cast<std::size_t>(
      std::ranges::count_if(statuses, [](const RefreshStatus& s) { return !s.error.empty(); }));
  Json reply = {{"ok", failed == 0}};
  const std::function<void()> count = [&] {
    reply.update(changes(before, after));
    for (std::size_t k = 0; k < after.size(); ++k) {
      const std::string& error = statuses[k].error;
      Json result = {{"kdn_id", after[k].spec->id}, {"ok", error.empty()}, {"skipped", statuses[k].skipped}};
      result.update(changes({&before[k], 1}, {&after[k], 1}));
      if (!error.empty()) reply["error"] = result["error"] = fmt::format("KDN {} {}", after[k].spec->id, error);
      reply["kdns"].push_back(std::move(result));
    }
  };
  co_await parts.bulk.run(count, are_small(after));
  co_return json_response(reply, failed == after.size() ? 500 : 200);
}

void add_refresh_status(const KnowledgeRoutes& parts, const std::vector<Kdn>& kdns, Json& reply) {
  std::set<std::string> sample;
  RefreshStatus latest;
  double published_at = 0;
  const Kdn* latest_kdn = nullptr;
  for (const Kdn& kdn : kdns) {
    RefreshStatus status = parts.refresher.status(kdn.handle);
    sample.insert(status.sample.begin(), status.sample.end());
    published_at = std::max(published_at, status.published_at);
    if (status.tried_at <= latest.tried_at) continue;
    latest = std::move(status);
    latest_kdn = &kdn;
  }
  while (sample.size() > Refresher::kSampleSize) sample.erase(std::prev(sample.end()));
  reply.update(
      {{"knowledge_loaded", published_at != 0},
       {"last_refresh_ts", static_cast<std::int64_t>(published_at)},
       {"unit_fields", sample.empty() ? Json::array()
                                      : Json::array({"avail_kdn_servers", "kv_dumped_keys", "kv_ready", "kv_rel_dir",
                                                     "kv_updated_at", "length", "text_abstract"})},
       {"sample_kids", sample},
       {"kdn_last_selected", latest_kdn != nullptr ? Json(latest_kdn->spec->url.text()) : Json()},
       {"kdn_last_selected_id", latest_kdn != nullptr ? Json(latest_kdn->spec->id) : Json()},
       {"kdn_last_refresh_ok", latest_kdn != nullptr && latest.error.empty()},
       {"kdn_last_refresh_reason", latest.error},
       {"kdn_last_refresh_ts", static_cast<std::int64_t>(latest.tried_at)}});
}

Json node_entry(const char* id_key, const std::string& id, const Url& url, const Json& stats) {
  return merged({{id_key, id}, {"host", url.host}, {"port", url.port}}, stats);
}

io::Task<http::Response> status(const KnowledgeRoutes& parts) {
  const std::vector<Kdn> kdns = live_kdns(parts.dispatcher);
  std::size_t entries = 0;
  VectorStore::Size vectors;
  const std::function<void()> count = [&] {
    for_each_in_union(kdns, [&](const KnowledgeItem&) { ++entries; });
    vectors = parts.vectors.size();
  };
  co_await parts.bulk.run(count, are_small(kdns));

  Json reply = {
      {"strategy", parts.dispatcher.with([](Router& router, Time) { return router.first_pool().spec.strategy.name; })},
      {"entries", entries},
      {"dim", vectors.vectors != 0 ? Json(vectors.dimension) : Json()},
      {"faiss_total", vectors.vectors != 0 ? Json(vectors.vectors) : Json()},
      {"kdn_base_url", nullptr},
      {"kdn_alive", kdns.size()}};
  add_refresh_status(parts, kdns, reply);
  for (const char* key : {"kdn_alive_addrs", "kdns", "proxies"}) reply[key] = Json::array();
  for (const Kdn& kdn : kdns) {
    reply["kdn_alive_addrs"].push_back(kdn.address);
    reply["kdns"].push_back(node_entry("kdn_id", kdn.spec->id, kdn.spec->url, load_json(kdn.reported)));
  }
  for (const Registration* proxy : listed_nodes(parts.registrations, NodeKind::proxy, false)) {
    reply["proxies"].push_back(
        node_entry("proxy_id", proxy->id, proxy->url(), proxy_stats(parts.registrations, *proxy)));
  }
  co_return json_response(reply);
}

// The router keeps little of an item, so the rest comes from a KDN that has it. Null where that one does not answer.
io::Task<Json> peek_item(const KnowledgeRoutes& parts, const std::vector<Kdn>& kdns, const KnowledgeId& id,
                         const Json& wanted) {
  static constexpr std::array<std::string_view, 4> kFetched = {"content", "kv_rel_dir", "kv_dumped_keys",
                                                               "kv_updated_at"};
  Json holders = Json::array();
  const Kdn* source = nullptr;
  for (const Kdn& kdn : kdns) {
    if (kdn.index->find(id.key) == nullptr) continue;
    holders.push_back(kdn.address);
    if (source == nullptr && kdn.reachable) source = &kdn;
  }
  Json stored;
  if (source != nullptr) {
    io::Cancel never;
    const std::string body = text_request({&id.text, 1}, kFetched);
    const http::Fetched reply =
        co_await call_kdn(parts.client, source->spec->url, kTextRoute, body, parts.timeout, never);
    const Json items = member(try_parse_json(reply.body), "items");
    if (items.is_array() && !items.empty()) stored = items[0];
  }
  const KnowledgeItem& item = *find_in(kdns, id.key);
  Json known = {{"length", item.length},
                {"avail_kdn_servers", holders},
                {"text_abstract", member(stored, "content")},
                {"kv_ready", item.kv_ready ? 1 : 0}};
  for (const std::string_view key : std::span(kFetched).subspan(1)) known[key] = member(stored, key);
  Json entry = {{"kid", id.text}};
  for (const auto& [key, value] : known.items()) {
    if (std::find(wanted.begin(), wanted.end(), key) != wanted.end()) entry[key] = value;
  }
  co_return entry;
}

io::Task<http::Response> peek(const KnowledgeRoutes& parts, const std::string& body) {
  Fields fields(body);
  fields.strings("kids").strings("need_fields", Json::array({"length", "avail_kdn_servers", "text_abstract"}));
  if (member(fields.values(), "kids").size() > kMaxKnowledgeIds) fields.fail({"kids"}, "may have 1024 ids at most");
  const Json& values = fields.check();
  const std::vector<Kdn> kdns = live_kdns(parts.dispatcher);
  Json items = Json::array();
  Json missed = Json::array();
  for (const Json& kid : values["kids"]) {
    const KnowledgeId id(kid.get_ref<const std::string&>());
    if (find_in(kdns, id.key) == nullptr) {
      missed.push_back(kid);
      continue;
    }
    Json entry = co_await peek_item(parts, kdns, id, values["need_fields"]);
    items.push_back(std::move(entry));
  }
  co_return json_response({{"items", std::move(items)}, {"miss", std::move(missed)}});
}

}  // namespace

void KnowledgeRoutes::add_to(ControlPlane& plane) const {
  plane.add_waiting("GET", "/debug/status", [this](const http::Exchange&) { return status(*this); });
  plane.add_waiting("POST", "/debug/knowledge/peek",
                    [this](const http::Exchange& exchange) { return peek(*this, exchange.body); });
  plane.add_waiting("POST", "/admin/refresh_knowledge", [this](const http::Exchange&) { return refresh(*this); });
}

}  // namespace kvroute
