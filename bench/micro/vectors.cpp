// Search through the graph against exact search, on the same vectors and questions.
#include <benchmark/benchmark.h>

#include "bench/workload/random.hpp"
#include "engine/io/loop.hpp"
#include "engine/knowledge/vector_store.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kVectors = 100'000;
constexpr std::size_t kDimension = 384;
constexpr std::size_t kQuestions = 500;
constexpr std::size_t kTop = 10;

// Text embeddings fill only a thin part of their space. These are points around 200 topics in 48 dimensions, mapped
// into the full space, with a little noise in every direction.
class Embeddings {
 public:
  Embeddings() : topics_(noise(kTopics * kLatent)), mapping_(noise(kDimension * kLatent)) {}

  std::vector<float> next() {
    const std::size_t topic = random_.between(0, kTopics - 1);
    std::vector<float> latent = noise(kLatent);
    for (std::size_t i = 0; i < kLatent; ++i) latent[i] += topics_[topic * kLatent + i];
    std::vector<float> vector = noise(kDimension);
    for (std::size_t i = 0; i < kDimension; ++i)
      vector[i] += inner_product(latent.data(), &mapping_[i * kLatent], kLatent);
    normalize(vector);
    return vector;
  }

 private:
  static constexpr std::size_t kTopics = 200;
  static constexpr std::size_t kLatent = 48;

  std::vector<float> noise(std::size_t size) {
    std::vector<float> values(size);
    for (float& value : values) value = static_cast<float>(2 * random_.unit() - 1);
    return values;
  }

  bench::Random random_{1};
  std::vector<float> topics_, mapping_;
};

void vector_search(benchmark::State& state) {
  Embeddings embeddings;
  VectorStore graph;
  VectorStore exact({.exact_up_to = kVectors});
  const std::vector<KdnHandle> kdn(1);
  const Time begun = io::now();
  for (std::size_t i = 0; i < kVectors; ++i) {
    const std::vector<float> vector = embeddings.next();
    for (VectorStore* store : {&graph, &exact}) store->put(kdn[0], KnowledgeId(std::to_string(i)), vector);
  }
  state.counters["build_s"] = to_seconds(io::now() - begun);

  double graph_s = 0, exact_s = 0, first = 0, found = 0;
  while (state.KeepRunning()) {
    const std::vector<float> question = embeddings.next();
    const Time start = io::now();
    const auto truth = *exact.search(question, kTop, kdn);
    const Time middle = io::now();
    const auto hits = *graph.search(question, kTop, kdn);
    graph_s += to_seconds(io::now() - middle);
    exact_s += to_seconds(middle - start);
    first += hits[0].id == truth[0].id ? 1 : 0;
    for (const VectorStore::Hit& hit : hits)
      found += static_cast<double>(std::ranges::count(truth, hit.id, &VectorStore::Hit::id));
  }
  state.counters["graph_ms"] = 1000 * graph_s / kQuestions;
  state.counters["exact_ms"] = 1000 * exact_s / kQuestions;
  state.counters["recall_at_1"] = first / kQuestions;
  state.counters["recall_at_10"] = found / kQuestions / kTop;
}
BENCHMARK(vector_search)->Iterations(kQuestions);

}  // namespace
}  // namespace kvroute
