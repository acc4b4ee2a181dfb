// Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam), by rendezvous. The key is the session,
// or else the start of the prompt. O(workers) per pick. It needs no index, and loses where that start is a system
// prompt that many share, or where keys differ much in weight.
#include <algorithm>
#include <cmath>

#include "kvroute/strategy.hpp"

namespace {

std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31U);
}

std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = text.size();
  for (const char c : text) hash = scramble(hash + static_cast<unsigned char>(c));
  return hash;
}

struct ConsistentHash {
  double load_factor = 1.25;
  std::int64_t prefix_tokens = 1024;
  kvr::PerWorker<std::uint64_t> id_hashes;

  void parameters(kvr::Parameters& p) {
    p.number("load_factor", load_factor, 1, 1e6, "A worker may have this many times the mean in flight");
    p.integer("prefix_tokens", prefix_tokens, 1, 1e9, "How much of the prompt is the key, without a session");
  }
  void node_joined(std::uint32_t kind, const kvr_node& node) {
    id_hashes.joined(kind, node, hash_of(kvr::view(node.id)));
  }

  std::uint64_t key_of(const kvr::Context& context) const {
    if (context.request().session.data != nullptr) return hash_of(kvr::view(context.request().session));
    const kvr_blocks& blocks = context.blocks();
    if (blocks.count == 0) return 0;
    return blocks.hashes[std::clamp<std::int64_t>(prefix_tokens / blocks.block_tokens, 1, blocks.count) - 1];
  }

  kvr::Decision select(const kvr::Context& context) const {
    double inflight = 1;
    for (const kvr_worker* worker : context.workers()) inflight += worker->inflight;
    const double bound = std::ceil(load_factor * inflight / std::max(context.worker_count(), 1U));
    const std::uint64_t key = key_of(context);
    return kvr::place(context.lowest([&](std::uint32_t i) {
      return std::pair(context.worker(i).inflight >= bound, scramble(key ^ id_hashes[context.worker(i)]));
    }));
  }
};

}  // namespace

KVR_STRATEGY(ConsistentHash, "consistent_hash", "Bounded-load hashing of the session, or of the prompt's start")
