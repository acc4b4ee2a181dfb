#include "engine/knowledge/vector_sync.hpp"

#include <array>

#include "engine/knowledge/kdn_protocol.hpp"

namespace kvroute {
namespace {

// About 5 MB of JSON at 1,024 dimensions.
constexpr std::size_t kBatch = 256;
constexpr std::array<std::string_view, 2> kVectorFields = {"embedding", "embed_dim"};

}  // namespace

bool VectorSync::is_due(const Fetched& fetched, const KnowledgeItem& item) {
  const auto found = fetched.find(item.key);
  return found == fetched.end() || found->second != item.stamp;
}

io::Task<> VectorSync::drop_missing(KdnHandle kdn, const KnowledgeIndex& index, Fetched& fetched) {
  const std::function<void()> drop = [&] {
    std::erase_if(fetched, [&](const auto& entry) {
      if (index.find(entry.first) != nullptr) return false;
      store_.erase(kdn, entry.first);
      return true;
    });
  };
  if (!fetched.empty()) co_await writer_.run(client_.loop(), drop);
}

io::Task<> VectorSync::fetch(const Kdn& kdn, const KnowledgeIndex& index, std::span<const std::string> due,
                             Fetched& fetched, io::Cancel& cancel) {
  std::string problem;
  for (std::size_t first = 0; first < due.size(); first += kBatch) {
    const std::span batch = due.subspan(first, std::min(kBatch, due.size() - first));
    const http::Fetched reply =
        co_await call_kdn(client_, kdn.spec->url, kTextRoute, text_request(batch, kVectorFields), timeout_, cancel);
    const std::function<void()> store = [&] { store_batch(reply.body, kdn.handle, index, fetched); };
    try {
      if (!reply.ok()) throw KdnError(reply.problem());
      co_await writer_.run(client_.loop(), store);
    } catch (const KdnError& error) {
      problem = error.what();
    }
    // A bad answer may be one item's fault, so the other batches still get their turn.
    if (reply.fault != io::Fault::none) break;
  }
  if (!problem.empty()) throw KdnError(problem + " when asked for vectors");
}

void VectorSync::store_batch(const std::string& body, KdnHandle kdn, const KnowledgeIndex& index, Fetched& fetched) {
  for (FetchedVector& vector : read_embeddings(body)) {
    const KnowledgeItem* item = index.find(vector.id.key);
    if (item == nullptr) continue;
    if (vector.values.size() <= kMaxVectorSize && normalize(vector.values)) {
      store_.put(kdn, vector.id, vector.values);
    } else {
      store_.erase(kdn, item->key);
    }
    fetched[item->key] = item->stamp;
  }
}

}  // namespace kvroute
