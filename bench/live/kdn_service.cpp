#include "bench/live/kdn_service.hpp"

#include <nlohmann/json.hpp>

#include "bench/live/prompt_text.hpp"

namespace kvroute::bench {
namespace {

std::size_t count_in(const Json& request, const char* key, std::size_t otherwise) {
  const Json& value = member(request, key);
  return value.is_number_unsigned() ? value.get<std::size_t>() : otherwise;
}

}  // namespace

KdnService::KdnService(const Workload& workload, std::size_t kdn) : workload_(workload), kdn_(kdn) {
  for (std::uint32_t document = 0; document < workload.documents.size(); ++document) {
    if (workload.documents[document].at[kdn] == Document::Stored::absent) continue;
    held_.push_back(document);
    by_id_[document_id(document)] = document;
  }
}

io::Task<> KdnService::handle(http::Exchange& exchange) {
  const Json request = try_parse_json(exchange.body);
  if (exchange.head.path() == "/knowledge/snapshot") return exchange.reply({200, to_text(snapshot(request))});
  if (exchange.head.path() == "/knowledge/search/text") return exchange.reply({200, to_text(texts(request))});
  return exchange.reply(refusal("", 404, "no such route"));
}

Json KdnService::item(const char* id_key, std::uint32_t document) const {
  const Document& stored = workload_.documents[document];
  return {{id_key, document_id(document)},
          {"length", stored.tokens * kBytesPerToken - 1},
          {"kv_ready", stored.at[kdn_] == Document::Stored::kv ? 1 : 0}};
}

Json KdnService::snapshot(const Json& request) const {
  const std::size_t limit = count_in(request, "limit", 1'000'000);
  const std::size_t offset = count_in(request, "offset", 0);
  Json items = Json::array();
  for (std::size_t i = offset; i < held_.size() && items.size() < limit; ++i) items.push_back(item("kid", held_[i]));
  return {{"count", items.size()}, {"limit", limit}, {"offset", offset}, {"items", items}};
}

Json KdnService::texts(const Json& request) const {
  Json reply = {{"items", Json::array()}, {"miss", Json::array()}};
  for (const Json& id : member(request, "knowledge_ids")) {
    const auto found = by_id_.find(id.is_string() ? id.get<std::string>() : "");
    if (found == by_id_.end()) {
      reply["miss"].push_back(id);
    } else {
      reply["items"].emplace_back(item("id", found->second))["content"] = document_text(workload_, found->second);
    }
  }
  return reply;
}

}  // namespace kvroute::bench
