#include "engine/knowledge/retriever.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxReplyBytes = 4 << 20;

// Empty if the reply has none.
std::vector<float> read_embedding(const std::string& body) {
  const Json reply = try_parse_json(body);
  const Json& data = member(reply, "data");
  std::vector<float> vector;
  if (!data.is_array() || data.empty() || !member(data[0], "embedding").is_array()) return vector;
  for (const Json& value : member(data[0], "embedding")) {
    if (!value.is_number() || !(std::fabs(value.get<double>()) < 1e30)) return {};
    vector.push_back(value.get<float>());
  }
  return vector;
}

}  // namespace

io::Task<Retrieval> Retriever::retrieve(http::Client& client, std::string_view question, Request& request,
                                        io::Cancel& cancel) {
  std::vector<KnowledgeId>& ids = request.knowledge;
  const Found found = co_await find(client, trim(question), request.tenant, cancel);
  if (cancel.requested()) co_return found.outcome;
  for (const VectorStore::Hit& hit : found.hits) {
    if (std::ranges::find(ids, hit.id, &KnowledgeId::text) == ids.end()) ids.emplace_back(hit.id);
  }
  // The count doubles between lines, so that a lasting fault cannot flood the log.
  const std::uint64_t count = ++counters_.retrievals.at(static_cast<std::size_t>(found.outcome));
  if (!found.detail.empty() && std::has_single_bit(count)) {
    log::warn("serving RAG without retrieval ({}, {} so far): {}", name_of(found.outcome), count, found.detail);
  }
  co_return found.outcome;
}

io::Task<Retriever::Found> Retriever::find(http::Client& client, std::string_view question, std::string_view tenant,
                                           io::Cancel& cancel) {
  if (!config_.embeddings) co_return Found{Retrieval::no_embedder, "set knowledge.embeddings.url"};
  if (question.empty()) co_return Found{Retrieval::no_question, "the request has no text to search for"};

  const EmbeddingsConfig& embedder = *config_.embeddings;
  std::string headers(http::kJsonContentType);
  http::add_bearer(headers, embedder.api_key);
  const std::string body = fmt::format(R"({{{}"input":{}}})",
                                       embedder.model.empty() ? "" : R"("model":)" + json_string(embedder.model) + ",",
                                       json_string(first_bytes(question, embedder.max_bytes)));
  const http::Call call{.url = &embedder.url,
                        .target = "/v1/embeddings",
                        .headers = headers,
                        .body = body,
                        .deadline = io::now() + config_.timeout,
                        .cancel = &cancel};
  const http::Fetched reply = co_await client.fetch(call, kMaxReplyBytes);
  if (!reply.ok()) co_return Found{Retrieval::embedder_failed, "the embedder " + reply.problem()};

  Found found;
  const std::function<void()> work = [&] { found = search(reply.body, tenant); };
  co_await pool_.run(client.loop(), work);
  co_return found;
}

Retriever::Found Retriever::search(const std::string& embedder_reply, std::string_view tenant) const {
  std::vector<float> query = read_embedding(embedder_reply);
  if (query.empty())
    return {Retrieval::embedder_failed, "the embedder's reply has no list of numbers at data[0].embedding"};
  if (!normalize(query)) return {Retrieval::no_match};

  std::vector<KdnHandle> live;
  dispatcher_.with([&](const Router& router, Time now) {
    std::vector<Kdn*> open;
    router.registry().kdns_for(tenant, open);
    for (const Kdn* kdn : open) {
      if (now <= kdn->expires_at) live.push_back(kdn->handle);
    }
  });
  const VectorStore::Size size = store_.size();
  if (live.empty() || size.vectors == 0) return {Retrieval::no_vectors, "no live KDN has given any embeddings"};
  std::optional<std::vector<VectorStore::Hit>> hits = store_.search(query, config_.top_k, live);
  if (!hits) {
    return {Retrieval::wrong_dimension,
            fmt::format("the embedder gives {} dimensions and the KDNs {}; it must be their model", query.size(),
                        size.dimension)};
  }
  const double best = hits->empty() ? 0 : hits->front().score;
  std::erase_if(*hits, [&](const VectorStore::Hit& hit) {
    return hit.score < config_.min_score || (best > 0 && hit.score < best * config_.min_ratio);
  });
  return {hits->empty() ? Retrieval::no_match : Retrieval::ok, "", *std::move(hits)};
}

}  // namespace kvroute
