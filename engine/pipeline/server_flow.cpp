// Runs a whole leg: one engine does it all.
#include "engine/pipeline/engine_call.hpp"

namespace kvroute {
namespace {

class ServerFlow final : public Flow {
 public:
  io::Task<Next> run(Transaction& txn, ReservedPlan& legs, ReplySink& sink) const override {
    WorkerCall call = co_await prepare_call(txn, legs.back(), sink);
    co_return co_await call_and_relay(txn, legs.back(), call, sink);
  }
};

}  // namespace

const Flow& server_flow() {
  static const ServerFlow flow;
  return flow;
}

}  // namespace kvroute
