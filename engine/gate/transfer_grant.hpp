#pragma once

#include "registry/registry.hpp"

namespace kvroute {

// The gate's permission for one worker to take KV from another, for one request's model and adapter. Only the gate can
// make one, and it is the only place where a flow finds the source's address.
class TransferGrant {
 public:
  TransferKind kind() const { return kind_; }
  WorkerHandle source_handle() const { return source_; }
  const WorkerSpec& source() const { return *source_spec_; }
  const EngineTraits& source_traits() const { return *source_traits_; }

  // Whether both workers are still in the epochs that the gate has judged. Ask just before the KV moves.
  bool still_holds(const Registry& registry) const {
    const auto lives_on = [&](WorkerHandle handle, std::uint32_t epoch) {
      const Worker* worker = registry.workers().find(handle);
      return worker != nullptr && worker->epoch.number == epoch && !worker->contradicted;
    };
    return lives_on(source_, source_epoch_) && lives_on(reader_, reader_epoch_);
  }

 private:
  friend class WorkerGate;
  TransferGrant(TransferKind kind, const Worker& source, const Worker& reader)
      : kind_(kind),
        source_(source.handle),
        reader_(reader.handle),
        source_epoch_(source.epoch.number),
        reader_epoch_(reader.epoch.number),
        source_spec_(source.spec),
        source_traits_(source.epoch.traits) {}

  TransferKind kind_;
  WorkerHandle source_, reader_;
  std::uint32_t source_epoch_, reader_epoch_;
  std::shared_ptr<const WorkerSpec> source_spec_;
  std::shared_ptr<const EngineTraits> source_traits_;
};

}  // namespace kvroute
