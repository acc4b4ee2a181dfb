// Runs a whole leg: one engine does it all.
#include "engine/pipeline/engine_call.hpp"

namespace kvroute {

io::Task<Next> server_flow(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  WorkerCall call = co_await prepare_call(txn, legs.back(), sink);
  co_return co_await call_and_relay(txn, legs.back(), call, sink);
}

}  // namespace kvroute
