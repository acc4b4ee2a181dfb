#pragma once

#include "engine/routing/plan.hpp"
#include "registry/prefix/prefix_index.hpp"

namespace kvroute {

// The prompt that a worker would get: a request's own, behind whatever knowledge a plan puts in front of it.
class PromptView {
 public:
  // `prompt` must outlast the view.
  void load(const Prompt& prompt, const KnowledgePlan& plan, double bytes_per_token,
            const TokenPositions* known = nullptr);

  const BlockChain& chain() const { return chain_; }
  // The whole prompt's, in the request's own unit.
  std::uint64_t size() const { return size_; }
  double tokens_per_unit() const { return 1 / size_per_token_; }
  // A length of knowledge, in tokens.
  std::uint32_t tokens_of(std::uint64_t size) const;

 private:
  void take_positions(const Prompt& prompt, const TokenPositions& known);

  double size_per_token_ = 1;
  std::uint64_t size_ = 0;
  BlockChain chain_;
  std::vector<std::uint64_t> blocks_;
  std::vector<TokenPositions::Position> positions_;
};

}  // namespace kvroute
