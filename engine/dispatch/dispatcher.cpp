#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

Dispatcher::Dispatcher(const Catalog& catalog, const RouterSettings& settings)
    : router_(catalog, settings), timer_([this] { keep_time(); }) {}

Dispatcher::~Dispatcher() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  alarm_.notify_one();
  timer_.join();
}

Dispatcher::AfterWork::~AfterWork() {
  owner.router_.process_queue(now);
  owner.time_held_ += io::now() - now;
  if (owner.router_.next_wake() >= owner.alarm_at_ && !owner.router_.pools().has_retired()) return;
  owner.alarm_at_ = owner.router_.next_wake();
  owner.alarm_.notify_one();
}

void Dispatcher::keep_time() {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  while (!closing_) {
    if (auto retired = router_.pools().take_retired(); !retired.empty()) {
      lock.unlock();
      retired.clear();
      lock.lock();
      continue;
    }
    const Time now = io::now();
    router_.process_queue(now);
    time_held_ += io::now() - now;
    alarm_at_ = router_.next_wake();
    alarm_.wait_until(lock, std::min(alarm_at_, io::now() + 1h));
  }
}

io::Task<std::variant<ReservedPlan, Refusal>> Dispatcher::reserve(const Request& request, io::Loop& loop,
                                                                  io::Cancel& cancel) {
  // Both are written under the lock, by whichever thread routes the request. Only this loop touches the signal itself.
  struct Mailbox {
    io::Loop& loop;
    std::optional<Routed> result;
    std::shared_ptr<io::Signal> arrived;
  } mailbox{loop};
  const OnRouted deliver = [&mailbox](Routed routed) {
    mailbox.result = std::move(routed);
    mailbox.loop.post([arrived = mailbox.arrived] { arrived->notify(); });
  };
  Routed routed = with([&](Router& router, Time now) {
    Routed answer = router.route(request, now, deliver);
    if (std::holds_alternative<Held>(answer)) mailbox.arrived = std::make_shared<io::Signal>(loop);
    return answer;
  });
  if (mailbox.arrived) {
    const io::Cancel::Scope scope(&cancel, [&mailbox] { mailbox.arrived->notify(); });
    const Held held = std::get<Held>(routed);
    co_await mailbox.arrived->wait();
    with([&](Router& router, Time now) { router.withdraw(held, now); });
    if (mailbox.result) routed = *std::move(mailbox.result);
  }
  if (auto* refusal = std::get_if<Refusal>(&routed)) co_return std::move(*refusal);
  ReservedPlan reserved;
  if (auto* plan = std::get_if<Plan>(&routed)) {
    for (Leg& leg : plan->legs) reserved.emplace_back(*this, std::move(leg), cancel);
  }
  co_return reserved;
}

Reservation::~Reservation() {
  dispatcher_.with([this](Router& router, Time now) {
    router.finish(leg.booking, result.outcome, now, result.usage, result.blame);
  });
}

void Reservation::prompt_changed() {
  dispatcher_.with([this](Router& router, Time) { router.prompt_changed(leg.booking); });
}

void Reservation::note_pace(Duration per_token) {
  dispatcher_.with([&](Router& router, Time now) { router.note_pace(leg.handle, per_token, now); });
}

void Reservation::transfer_took(Duration took) {
  dispatcher_.with([&](Router& router, Time now) { router.transfer_took(leg.booking, took, now); });
}

void Reservation::transfer_missed() {
  dispatcher_.with([this](Router& router, Time) { router.transfer_missed(leg.booking); });
}

void Reservation::transfer_failed() {
  dispatcher_.with([this](Router& router, Time now) { router.transfer_failed(leg.booking, now); });
}

bool Reservation::may_take_kv() const {
  return dispatcher_.with(
      [this](const Router& router, Time) { return leg.incoming->grant.still_holds(router.registry()); });
}

void Reservation::first_token() {
  dispatcher_.with([this](Router& router, Time now) { router.first_token(leg.booking, now); });
}

}  // namespace kvroute
