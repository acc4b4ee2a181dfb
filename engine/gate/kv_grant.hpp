#pragma once

#include "registry/registry.hpp"

namespace kvroute {

// The gate's permission for one worker to load KV from one KDN, for one request's model and adapter. Only the gate can
// make one, and whatever tells a worker to load KV takes one.
class KvGrant {
 public:
  // Whether the stored KV of the request's knowledge id at this position may be loaded.
  bool covers(std::size_t position) const { return covered_[position]; }
  bool covers_any() const { return std::ranges::find(covered_, true) != covered_.end(); }
  // Whether a CacheRoute Proxy may be given the ids. It loads whatever KV the KDN has for them, even KV that is newer
  // than our index.
  bool allows_ids() const { return allows_ids_; }

  // Whether both nodes are still what the gate took them for. Ask just before the KV is loaded.
  bool still_holds(const Registry& registry) const {
    const Kdn* source = registry.kdns().find(source_);
    const Worker* reader = registry.workers().find(reader_);
    return source != nullptr && source->identity().key() == source_identity_ && reader != nullptr &&
           reader->identity().key() == reader_identity_ && !reader->epoch.has_new_weights;
  }

 private:
  friend class Gate;
  KvGrant(const Kdn& source, const Worker& reader, std::vector<bool> covered, bool allows_ids)
      : source_(source.handle),
        reader_(reader.handle),
        source_identity_(source.identity().key()),
        reader_identity_(reader.identity().key()),
        covered_(std::move(covered)),
        allows_ids_(allows_ids) {}

  KdnHandle source_;
  WorkerHandle reader_;
  std::uint64_t source_identity_, reader_identity_;
  std::vector<bool> covered_;
  bool allows_ids_;
};

}  // namespace kvroute
