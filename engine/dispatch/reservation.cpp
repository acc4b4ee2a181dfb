#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

Reservation::~Reservation() {
  dispatcher_.with([this](Router& router, Time now) {
    router.finish(leg.booking, result.outcome, now, result.usage, result.blame);
  });
}

void Reservation::prompt_changed() {
  dispatcher_.with([this](Router& router, Time) { router.prompt_changed(leg.booking); });
}

void Reservation::first_token() {
  dispatcher_.with([this](Router& router, Time now) { router.first_token(leg.booking, now); });
}

}  // namespace kvroute
