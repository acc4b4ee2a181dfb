#include "engine/knowledge/vector_store.hpp"
#include "support.hpp"

namespace kvroute {
namespace {

std::vector<float> any_vector(std::size_t size) {
  std::vector<float> vector(size);
  for (float& value : vector) value = static_cast<float>(any_below(2001) - 1000) + 0.5F;
  normalize(vector);
  return vector;
}

// The graph is searched wider than it is large, so it must give what exact search gives.
TEST(VectorStore, the_graph_agrees_with_exact_search_through_any_changes) {
  check_property([] {
    VectorStore graph({.exact_up_to = 4});
    VectorStore exact;
    for (int step = any_below(60); step > 0; --step) {
      const KdnHandle kdn{static_cast<std::uint32_t>(any_below(2)), 1};
      const KnowledgeId id(std::to_string(any_below(20)));
      const std::vector<float> vector = any_vector(any_below(10) == 0 ? 3 : 18);
      const bool erases = any_below(4) == 0;
      for (VectorStore* store : {&graph, &exact}) erases ? store->erase(kdn, id.key) : store->put(kdn, id, vector);
    }
    const std::vector<float> query = any_vector(18);
    const std::vector<KdnHandle> live = {{0, 1}};
    const auto ids = [&](const VectorStore& store) {
      std::vector<std::string> found;
      for (const VectorStore::Hit& hit : store.search(query, 3, live).value_or(std::vector<VectorStore::Hit>()))
        found.push_back(hit.id);
      return found;
    };
    RC_ASSERT(ids(graph) == ids(exact));
  });
}

TEST(VectorStore, an_item_stays_while_any_kdn_holds_it) {
  VectorStore store;
  const std::vector<KdnHandle> both = {{0, 1}, {1, 1}};
  const std::vector<float> east = {1, 0};
  const KnowledgeId id("a");
  for (const KdnHandle kdn : both) store.put(kdn, id, east);
  store.erase(both[0], id.key);
  EXPECT_EQ(store.search(east, 5, both)->at(0).score, 1);
  EXPECT_TRUE(store.search(east, 5, std::span(both).first(1))->empty());
  store.erase(both[1], id.key);
  EXPECT_FALSE(store.search(east, 5, both));
}

}  // namespace
}  // namespace kvroute
