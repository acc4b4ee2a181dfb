#include "engine/cluster/feed.hpp"

#include "engine/control_plane/control_plane.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxListeners = 256;
// One that is further behind is cut off, and starts again.
constexpr std::size_t kMaxUnsentBytes = 32 << 20;
constexpr std::chrono::milliseconds kDigestInterval(20);
constexpr std::chrono::seconds kSignOfLife(1);
// A router without requests looks for news less often.
constexpr std::chrono::seconds kIdleAfter(10);
constexpr std::chrono::milliseconds kIdleInterval(200);

}  // namespace

void Feed::tell(const Digest& digest) {
  if (digest.events.empty()) return;
  const std::string bytes = digest.encode(io::now());
  for (Listener& listener : listeners_) {
    listener.fell_behind = listener.fell_behind || listener.unsent.size() > kMaxUnsentBytes;
    listener.fell_behind ? std::string().swap(listener.unsent) : void(listener.unsent += bytes);
    listener.wake.notify();
  }
}

io::Task<> Feed::keep_telling() {
  Time last_news = io::now();
  for (bool running = true; running && !listeners_.empty();) {
    running =
        co_await loop_.sleep_until(io::now() + (io::now() < last_news + kIdleAfter ? kDigestInterval : kIdleInterval));
    const Digest digest{.events = router_.with([](Router& router, Time) { return router.peers().take_events(); })};
    if (!digest.events.empty()) last_news = io::now();
    tell(digest);
  }
  router_.with([](Router& router, Time) { router.peers().set_publishing(false); });
  telling_ = false;
}

// One worker at a time, so that requests get the lock in between.
io::Task<bool> Feed::send_prefixes(http::Exchange& exchange) {
  std::vector<WorkerHandle> handles;
  router_.with([&](const Router& router, Time) {
    for (const Worker* worker : router.registry().workers().all()) handles.push_back(worker->handle);
  });
  for (const WorkerHandle handle : handles) {
    Digest digest;
    router_.with([&](const Router& router, Time) {
      if (const Worker* worker = router.registry().workers().find(handle))
        digest.prefixes.push_back({worker->spec->id, router.registry().prefixes().contents(*worker)});
    });
    const std::string bytes = digest.encode(io::now());
    const bool sent = co_await exchange.send(bytes, false);
    if (!sent) co_return false;
    co_await loop_.yield();
  }
  co_return true;
}

io::Task<> Feed::serve(http::Exchange& exchange) {
  if (listeners_.size() == kMaxListeners) {
    co_await exchange.reply(detail_response(429, fmt::format("the limit of {} routers is reached", kMaxListeners)));
    co_return;
  }
  Digest opening{.hello = hello_};
  Digest news;
  router_.with([&](Router& router, Time) {
    router.peers().set_publishing(true);
    news.events = router.peers().take_events();
    opening.events = router.peers().own_bookings();
  });
  tell(news);
  const auto listener = listeners_.emplace(listeners_.end(), loop_);
  if (!std::exchange(telling_, true)) loop_.spawn(keep_telling());

  const io::Cancel::Scope scope(&exchange.cancel, [listener] { listener->wake.notify(); });
  exchange.begin(200, "OK", "Content-Type: application/octet-stream\r\n", std::nullopt);
  std::string bytes = opening.encode(io::now());
  bool open = co_await exchange.send(bytes, false);
  if (open && exchange.head.query_value("prefixes") == "1") open = co_await send_prefixes(exchange);
  const std::string caught_up = Digest{.caught_up = true}.encode(io::now());
  while (open && !listener->fell_behind && !exchange.cancel.requested()) {
    bytes = std::exchange(listener->unsent, {}) + caught_up;
    open = co_await exchange.send(bytes, false);
    if (open) co_await listener->wake.wait(io::now() + kSignOfLife);
  }
  listeners_.erase(listener);
}

}  // namespace kvroute
