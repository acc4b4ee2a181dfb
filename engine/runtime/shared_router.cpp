#include "engine/runtime/shared_router.hpp"

namespace kvroute {

void Lease::first_token() {
  if (router_ == nullptr || std::exchange(started_, true)) return;
  router_->with([this](Router& router, Time now) { router.first_token(id_, now); });
}

void Lease::finish(Outcome outcome) {
  if (router_ == nullptr) return;
  std::exchange(router_, nullptr)->with([&](Router& router, Time now) { router.finish(id_, outcome, now); });
}

}  // namespace kvroute
