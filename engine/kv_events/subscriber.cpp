#include "engine/kv_events/subscriber.hpp"

#include "engine/io/resolver.hpp"
#include "engine/kv_events/event_feed.hpp"
#include "engine/kv_events/event_socket.hpp"

namespace kvroute {
namespace {

// An engine may send a batch at every step, and waking costs more than reading one. So busy feeds are read together, at
// a tick. Until then the router counts on blocks that may be gone, so the tick is only as long as the fleet needs.
constexpr Duration kTickPerFeed = std::chrono::milliseconds(2), kLongestTick = std::chrono::milliseconds(20);
constexpr Duration kLongestTurn = std::chrono::milliseconds(5);
constexpr Duration kStatusInterval = std::chrono::seconds(1);
constexpr Duration kReplayTimeout = std::chrono::seconds(1);
// ZeroMQ gives up on a peer that breaks its protocol, and never looks a name up again.
constexpr Duration kReopenInterval = std::chrono::seconds(5);
constexpr std::size_t kChangesPerLock = 256;

Time next_tick(Time now, Duration interval) { return now + (interval - now.time_since_epoch() % interval); }

}  // namespace

struct Subscriber::Shared {
  Dispatcher& dispatcher;
  io::Loop& loop;
  std::size_t max_blocks;
  std::size_t blocks = 0, feeds = 0;
  std::optional<zmq::context_t> context;  // It has threads, so it waits for its first use.
};

class Subscriber::Subscription {
 public:
  Subscription(Shared& shared, WorkerHandle worker, EventSource source, std::optional<std::uint32_t> rank)
      : shared_(shared), worker_(worker), source_(std::move(source)), feed_(rank, source_.replay.has_value()) {
    ++shared_.feeds;
  }
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() {
    --shared_.feeds;
    shared_.blocks -= blocks_;
  }

  void stop() {
    cancel_.request();
    wake_.notify();
  }

  io::Task<> run() {
    while (hand_over() && !shared_.loop.stopping()) {
      try {
        co_await take_turn();
      } catch (const zmq::error_t& error) {
        log::warn("cannot listen to KV events at {}: {}", text_of(source_.live), error.what());
        socket_.reset();
      }
    }
    socket_.reset();
  }

 private:
  io::Task<> take_turn() {
    if ((!socket_ || state_ == FeedStatus::State::silent) && io::now() >= may_open_at_) {
      may_open_at_ = io::now() + kReopenInterval;
      co_await open(socket_, zmq::socket_type::sub, source_.live);
    }
    if (!has_more_) {
      if (socket_) socket_->watch();
      co_await wake_.wait(next_tick(io::now(), kStatusInterval));
    }
    if (io::now() < may_read_at_) co_await shared_.loop.sleep_until(may_read_at_);
    has_more_ = false;
    for (const Time end = io::now() + kLongestTurn; socket_ && !has_more_;) {
      const std::optional<EventSocket::Message> message = socket_->receive();
      if (!message) break;
      feed_.take(message->number, message->payload, io::unix_seconds());
      keep_limit();
      has_more_ = feed_.wanted_replay() || io::now() >= end;
    }
    const Duration tick = std::min<Duration>(kTickPerFeed * shared_.feeds, kLongestTick);
    may_read_at_ = next_tick(io::now(), has_more_ ? kLongestTurn : tick);
    if (feed_.wanted_replay()) co_await replay();
  }

  io::Task<> open(std::optional<EventSocket>& socket, zmq::socket_type type, EventAddress address) {
    if (!address.host.empty()) {
      const std::vector<std::string> found = co_await io::addresses_to_try(shared_.loop, address.host, cancel_);
      if (found.empty()) co_return;
      address.host = found.front();
    }
    if (!shared_.context) shared_.context.emplace(1, 4 * kMaxWorkers);
    socket.emplace(*shared_.context, type, address, shared_.loop, wake_);
    has_more_ = true;
  }

  // A fresh socket has no answers to an earlier question.
  io::Task<> replay() {
    const Time deadline = io::now() + kReplayTimeout;
    std::optional<EventSocket> socket;
    try {
      co_await open(socket, zmq::socket_type::dealer, *source_.replay);
      if (socket) socket->ask_for_replay(*feed_.wanted_replay());
      while (socket && io::now() < deadline && !shared_.loop.stopping()) {
        if (const std::optional<EventSocket::Message> message = socket->receive()) {
          if (!feed_.take_replayed(message->number, message->payload)) break;
          keep_limit();
          co_await shared_.loop.yield();
        } else {
          socket->watch();
          co_await wake_.wait(deadline);
        }
      }
    } catch (const zmq::error_t& error) {
      log::warn("cannot ask for KV events at {}: {}", text_of(*source_.replay), error.what());
    }
    feed_.end_replay();
    keep_limit();
  }

  void keep_limit() {
    const std::size_t others = shared_.blocks - blocks_, own = feed_.status().blocks;
    if (others + own > shared_.max_blocks && own > shared_.max_blocks / shared_.feeds) {
      if (!std::exchange(was_over_limit_, true))
        log::warn("the KV events at {} name too many blocks; raise prefix.max_event_blocks", text_of(source_.live));
      feed_.forget();
    }
    blocks_ = feed_.status().blocks;
    shared_.blocks = others + blocks_;
  }

  // Returns false if it is no longer wanted.
  bool hand_over() {
    if (cancel_.requested()) return false;
    const FeedStatus status = feed_.status();
    const FeedStatus::State before = state_;
    std::shared_ptr<const WorkerSpec> spec;
    std::span<const TreeChange> rest = feed_.changes();
    do {
      const std::span part = rest.first(std::min(rest.size(), kChangesPerLock));
      rest = rest.subspan(part.size());
      shared_.dispatcher.with([&](Router& router, Time now) {
        router.update(worker_, update::Events{status, part}, now);
        const Worker* worker = router.registry().workers().find(worker_);
        spec = worker != nullptr ? worker->spec : nullptr;
        if (worker != nullptr) state_ = worker->feed.state;
      });
    } while (!rest.empty());
    feed_.changes().clear();
    if (spec && state_ != before && state_ == FeedStatus::State::live)
      log::info("worker {} sends KV events from {}", spec->id, text_of(source_.live));
    if (spec && state_ != before && state_ == FeedStatus::State::silent)
      log::warn("worker {} sends no KV events from {}, so its cache is inferred", spec->id, text_of(source_.live));
    return spec != nullptr;
  }

  Shared& shared_;
  WorkerHandle worker_;
  EventSource source_;
  EventFeed feed_;
  io::Cancel cancel_;
  io::Signal wake_{shared_.loop};
  std::optional<EventSocket> socket_;
  Time may_open_at_, may_read_at_;
  FeedStatus::State state_ = FeedStatus::State::off;  // As the router has it.
  std::size_t blocks_ = 0;                            // Its part of the shared count.
  bool has_more_ = false, was_over_limit_ = false;
};

Subscriber::Subscriber(Dispatcher& dispatcher, io::Loop& loop, std::size_t max_blocks)
    : shared_(std::make_unique<Shared>(dispatcher, loop, max_blocks)) {}

Subscriber::~Subscriber() = default;

void Subscriber::follow(WorkerHandle worker, std::optional<EventSource> source, std::optional<std::uint32_t> rank) {
  shared_->loop.post([this, worker, rank, source = std::move(source)] {
    const std::uint64_t key = std::uint64_t{worker.slot} << 32U | worker.generation;
    if (const auto old = subscriptions_.extract(key)) {
      old.mapped()->stop();
      const std::array<TreeChange, 1> lost = {tree_change::Lost()};
      shared_->dispatcher.update(worker, update::Events{{}, lost});
    }
    if (source)
      shared_->loop.spawn(
          run(subscriptions_[key] = std::make_shared<Subscription>(*shared_, worker, *source, rank), key));
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the subscription alive.
io::Task<> Subscriber::run(std::shared_ptr<Subscription> subscription, std::uint64_t key) {
  co_await subscription->run();
  if (const auto found = subscriptions_.find(key); found != subscriptions_.end() && found->second == subscription)
    subscriptions_.erase(found);
}

}  // namespace kvroute
