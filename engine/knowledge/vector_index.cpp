#include "engine/knowledge/vector_index.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

// It needs the headers above first.
#include <hnswlib/hnswlib.h>

namespace kvroute {
namespace {

// Chosen with the vector benchmark in bench/micro, for a recall of 0.99.
constexpr std::size_t kLinksPerNode = 24;
constexpr std::size_t kBuildBreadth = 128;

class InnerProductSpace final : public hnswlib::SpaceInterface<float> {
 public:
  explicit InnerProductSpace(std::size_t dimension) : dimension_(dimension) {}
  std::size_t get_data_size() override { return dimension_ * sizeof(float); }
  void* get_dist_func_param() override { return &dimension_; }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* a, const void* b, const void* size) {
      return -inner_product(static_cast<const float*>(a), static_cast<const float*>(b),
                            *static_cast<const std::size_t*>(size));
    };
  }

 private:
  std::size_t dimension_;
};

}  // namespace

float inner_product(const float* a, const float* b, std::size_t size) {
  // Separate sums, since the compiler may not reorder floating-point additions by itself.
  using Four = float __attribute__((vector_size(16)));
  const auto product = [&](std::size_t at) {
    Four x;
    Four y;
    std::memcpy(&x, a + at, sizeof x);
    std::memcpy(&y, b + at, sizeof y);
    return x * y;
  };
  Four s0{}, s1{}, s2{}, s3{};
  std::size_t i = 0;
  for (; i + 16 <= size; i += 16) {
    s0 += product(i);
    s1 += product(i + 4);
    s2 += product(i + 8);
    s3 += product(i + 12);
  }
  const Four lanes = (s0 + s1) + (s2 + s3);
  float sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
  for (; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

bool normalize(std::vector<float>& vector) {
  const float length = std::sqrt(inner_product(vector.data(), vector.data(), vector.size()));
  if (!std::isnormal(length)) return false;
  if (std::fabs(length - 1) < 1e-4F) return true;
  for (float& value : vector) value /= length;
  return true;
}

struct VectorIndex::Graph {
  Graph(std::size_t dimension, std::size_t capacity)
      : space(dimension), index(&space, capacity, kLinksPerNode, kBuildBreadth) {}

  InnerProductSpace space;
  hnswlib::HierarchicalNSW<float> index;
};

VectorIndex::VectorIndex(std::size_t dimension, SearchSettings settings) : dimension_(dimension), settings_(settings) {}
VectorIndex::~VectorIndex() = default;

void VectorIndex::put(std::uint32_t label, std::span<const float> vector) {
  if (label == used_.size()) used_.push_back(false);
  used_[label] = true;
  if (graph_) {
    if (used_.size() > graph_->index.max_elements_) graph_->index.resizeIndex(2 * used_.size());
    graph_->index.addPoint(vector.data(), label);
    return;
  }
  flat_.resize(used_.size() * dimension_);
  std::ranges::copy(vector, flat_.data() + label * dimension_);
}

void VectorIndex::erase(std::uint32_t label) {
  used_[label] = false;
  if (graph_) graph_->index.markDelete(label);
}

std::shared_ptr<VectorIndex::Graph> VectorIndex::build_graph_if_due() const {
  if (graph_ || used_.size() <= settings_.exact_up_to) return nullptr;
  auto graph = std::make_shared<Graph>(dimension_, 2 * used_.size());
  graph->index.setEf(settings_.breadth);
  for (std::size_t label = 0; label < used_.size(); ++label) {
    graph->index.addPoint(flat_.data() + label * dimension_, label);
    if (!used_[label]) graph->index.markDelete(label);
  }
  return graph;
}

void VectorIndex::adopt(std::shared_ptr<Graph> graph) {
  graph_ = std::move(graph);
  flat_ = std::vector<float>();
}

std::vector<VectorIndex::Match> VectorIndex::search(std::span<const float> query, std::size_t count) const {
  std::vector<Match> matches;
  if (graph_) {
    for (auto found = graph_->index.searchKnn(query.data(), count); !found.empty(); found.pop()) {
      matches.push_back({-found.top().first, static_cast<std::uint32_t>(found.top().second)});
    }
  } else {
    for (std::uint32_t label = 0; label < used_.size(); ++label) {
      if (used_[label])
        matches.push_back({inner_product(query.data(), flat_.data() + label * dimension_, dimension_), label});
    }
  }
  const auto kept = matches.begin() + static_cast<std::ptrdiff_t>(std::min(count, matches.size()));
  std::partial_sort(matches.begin(), kept, matches.end(), [](const Match& a, const Match& b) {
    return a.score != b.score ? a.score > b.score : a.label < b.label;
  });
  matches.erase(kept, matches.end());
  return matches;
}

}  // namespace kvroute
