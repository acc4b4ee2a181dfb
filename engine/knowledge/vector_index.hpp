#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace kvroute {

float inner_product(const float* a, const float* b, std::size_t size);
// Scales `vector` to unit length, unless it has that already. False if it has no direction.
bool normalize(std::vector<float>& vector);

struct SearchSettings {
  std::size_t exact_up_to = 4096;  // Vectors; with more, search goes through a graph.
  std::size_t breadth = 256;       // The graph's `ef`: more is slower, and misses fewer.
};

// Vectors of one size under dense labels, searched by inner product. The caller keeps changes apart from searches.
class VectorIndex {
 public:
  struct Match {
    float score;
    std::uint32_t label;
  };
  struct Graph;

  VectorIndex(std::size_t dimension, SearchSettings settings);
  ~VectorIndex();

  // `label` is one that was used before, or the next new one.
  void put(std::uint32_t label, std::span<const float> vector);
  void erase(std::uint32_t label);
  // Best first.
  std::vector<Match> search(std::span<const float> query, std::size_t count) const;

  // Building the graph takes seconds, so it is a reading step of its own. Null unless one is due.
  std::shared_ptr<Graph> build_graph_if_due() const;
  void adopt(std::shared_ptr<Graph> graph);

 private:
  std::size_t dimension_;
  SearchSettings settings_;
  std::vector<bool> used_;   // By label.
  std::vector<float> flat_;  // Until there is a graph.
  std::shared_ptr<Graph> graph_;
};

}  // namespace kvroute
