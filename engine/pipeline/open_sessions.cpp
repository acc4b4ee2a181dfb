#include "engine/pipeline/open_sessions.hpp"

#include <boost/intrusive/list.hpp>

#include "engine/pipeline/retries.hpp"

namespace kvroute {
namespace {

namespace intrusive = boost::intrusive;

using SessionHook = intrusive::member_hook<Session, decltype(Session::in_open_sessions), &Session::in_open_sessions>;
thread_local intrusive::list<Session, SessionHook, intrusive::constant_time_size<false>> open_sessions;

}  // namespace

void add_open_session(Session& session) { open_sessions.push_back(session); }

void leave_frozen_worker(WorkerHandle worker, Time silent_since) {
  const auto shows_life = [&](const Session& each) { return each.handle == worker && each.relayed_at > silent_since; };
  if (std::ranges::any_of(open_sessions, shows_life)) return;
  for (const Session& session : open_sessions) {
    if (session.legs == nullptr) continue;
    for (Reservation& each : *session.legs) {
      if (each.leg.handle != worker) continue;
      if (each.leg.kind != LegKind::prefill && !session.is_relaying && !could_move(session)) continue;
      each.is_worker_frozen = true;
      each.cancel.request();
    }
  }
}

void cut_off_open_sessions() {
  for (Session& session : open_sessions) {
    session.is_cut_off = !session.cancel.requested();
    session.cancel.request();
  }
}

}  // namespace kvroute
