#include "engine/peers/feed.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxListeners = 256;
// One that is further behind is cut off, and starts again.
constexpr std::size_t kMaxUnsentBytes = 32 << 20;
constexpr std::chrono::milliseconds kPublishInterval(20);
constexpr std::chrono::seconds kSignOfLife(1);
// A router without requests looks for events less often.
constexpr std::chrono::seconds kIdleAfter(10);
constexpr std::chrono::milliseconds kIdleInterval(200);

}  // namespace

void Feed::publish(const Batch& batch) {
  if (batch.events.empty() && batch.charges.empty() && batch.usage.empty()) return;
  const std::string bytes = batch.encode(io::now());
  for (Listener& listener : listeners_) {
    listener.fell_behind = listener.fell_behind || listener.unsent.size() > kMaxUnsentBytes;
    if (listener.fell_behind) {
      std::string().swap(listener.unsent);
    } else {
      listener.unsent += bytes;
    }
    listener.wake.notify();
  }
}

io::Task<Time> Feed::publish_events() {
  const Batch batch{.events = dispatcher_.with([this](Router& router, Time) {
                      router.peers().set_publishing(!listeners_.empty());
                      return router.peers().take_events();
                    }),
                    .charges = accounts_.budgets.take_charges(!listeners_.empty()),
                    .usage = accounts_.usage.take_changed(!listeners_.empty())};
  if (listeners_.empty()) co_return kNever;
  if (!batch.events.empty()) last_event_at_ = io::now();
  publish(batch);
  co_return io::now() + (io::now() < last_event_at_ + kIdleAfter ? kPublishInterval : kIdleInterval);
}

io::Task<> Feed::flush() {
  co_await publish_events();
  const std::function<bool()> is_sent = [this] {
    return std::ranges::all_of(listeners_, &std::string::empty, &Listener::unsent);
  };
  co_await loop_.wait_for(is_sent, io::now() + kSignOfLife);
}

// One worker at a time, so that requests get the lock in between.
io::Task<bool> Feed::send_prefixes(http::Exchange& exchange) {
  std::vector<WorkerHandle> handles;
  dispatcher_.with([&](const Router& router, Time) {
    for (const Worker* worker : router.registry().workers().all()) handles.push_back(worker->handle);
  });
  for (const WorkerHandle handle : handles) {
    Batch batch;
    dispatcher_.with([&](const Router& router, Time) {
      if (const Worker* worker = router.registry().workers().find(handle))
        batch.prefixes.push_back({worker->spec->id, router.registry().prefixes().contents(*worker)});
    });
    const std::string bytes = batch.encode(io::now());
    const bool sent = co_await exchange.send(bytes, false);
    if (!sent) co_return false;
    co_await loop_.yield();
  }
  co_return true;
}

io::Task<> Feed::serve(http::Exchange& exchange) {
  if (listeners_.size() == kMaxListeners) {
    const http::Response refusal{429,
                                 fmt::format(R"({{"detail":"the limit of {} routers is reached"}})", kMaxListeners)};
    co_await exchange.reply(refusal);
    co_return;
  }
  Batch opening{.hello = hello_};
  Batch earlier;
  dispatcher_.with([&](Router& router, Time now) {
    router.peers().set_publishing(true);
    earlier.events = router.peers().take_events();
    opening.events = router.peers().own_bookings();
    std::ranges::move(router.peers().stored_objects(now), std::back_inserter(opening.events));
  });
  earlier.charges = accounts_.budgets.take_charges(true);
  opening.charges = accounts_.budgets.totals(io::now());
  earlier.usage = accounts_.usage.take_changed(true);
  opening.usage = accounts_.usage.shares();
  publish(earlier);
  const auto listener = listeners_.emplace(listeners_.end(), loop_);
  last_event_at_ = io::now();
  publisher_.wake();

  const io::Cancel::Scope scope(&exchange.cancel, [listener] { listener->wake.notify(); });
  exchange.begin(200, "OK", "Content-Type: application/octet-stream\r\n", std::nullopt);
  std::string bytes = opening.encode(io::now());
  bool open = co_await exchange.send(bytes, false);
  if (open && exchange.head.query_value("prefixes") == "1") open = co_await send_prefixes(exchange);
  const std::string caught_up = Batch{.caught_up = true}.encode(io::now());
  while (open && !listener->fell_behind && !exchange.cancel.requested()) {
    bytes = std::exchange(listener->unsent, {}) + caught_up;
    open = co_await exchange.send(bytes, false);
    if (open) co_await listener->wake.wait(io::now() + kSignOfLife);
  }
  listeners_.erase(listener);
}

}  // namespace kvroute
