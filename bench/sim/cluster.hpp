#pragma once

#include <cmath>
#include <queue>

#include "bench/sim/setting.hpp"
#include "bench/workload/users.hpp"

namespace kvroute::bench {

// Whoever decides where requests go. It calls Cluster::dispatch, at once or later. Times are in seconds.
class Driver {
 public:
  virtual ~Driver() = default;
  virtual void arrive(std::size_t request, double now) = 0;
  virtual void first_token(std::size_t request, double now) = 0;
  virtual void finish(std::size_t request, double now) = 0;
  // The prefill leg of a split has ended. It has failed if `cached_tokens` is nothing.
  virtual void prefilled(std::size_t /*request*/, std::optional<std::uint32_t> /*cached_tokens*/, double /*now*/) {}
  virtual void worker_failed(std::size_t worker) = 0;
  virtual void publish(std::size_t /*worker*/, const KvBatch& /*events*/, double /*now*/) {}
  // After the events of one moment, and at next_wake_s().
  virtual void process_queue(double now) = 0;
  virtual double next_wake_s() const { return HUGE_VAL; }
};

// Where a request goes, and with what in front of it.
struct Dispatch {
  std::size_t worker = 0;
  std::vector<std::uint32_t> documents;  // In their order in the prompt.
  std::size_t loaded_documents = 0;      // The first ones, whose KV comes from `kdn`.
  std::size_t kdn = 0;
  std::uint64_t attempt_id = 0;
  std::optional<std::size_t> prefill_worker, kv_source;
  std::uint64_t prefill_attempt_id = 0;
};

// The discrete-event simulation of the workers and the KDNs' links. docs/harness.md has the model.
class Cluster {
 public:
  enum class Caches { own, pooled, infinite };

  Cluster(const Workload& workload, const Setting& setting, Caches caches, std::uint64_t seed);

  // Every request of an open loop runs to its end. A closed loop stops when its time is up.
  void run(Driver& driver);
  void dispatch(std::size_t request, const Dispatch& where, double now);
  // A user of a closed loop sends it again.
  void refuse(std::size_t request, double retry_at_s);

  const TraceRequest& request(std::size_t index) const {
    return users_ ? turns_[index].request : workload_.requests[index];
  }
  const std::vector<Sample>& samples() const { return samples_; }
  // Of the requests that `counts`, or of all.
  Summary summary(const std::function<bool(std::size_t request)>& counts = nullptr) const;
  EngineMetrics metrics(std::size_t worker) const { return nodes_[worker].model.metrics(); }
  CacheShape shape(std::size_t worker) const { return nodes_[worker].model.shape(); }
  // What a worker's cache holds of a request with all its documents.
  std::uint64_t held_tokens(std::size_t request, std::size_t worker) const;

 private:
  struct Event {
    enum class Kind {
      step_end,
      transfer_end,
      transfer_start,
      kv_arrival,
      reach,
      turn,
      retry,
      failure
    };  // The order at equal times.
    double at_s;
    Kind kind;
    std::uint64_t serial;
    std::size_t subject;  // A worker, a KDN, a request or an agent.
    bool operator>(const Event& other) const {
      return std::tie(at_s, kind, serial) > std::tie(other.at_s, other.kind, other.serial);
    }
  };
  struct Node {
    WorkerModel model;
    BlockCache* cache;
    std::shared_ptr<KvBatch> events;                   // Null unless it publishes them.
    std::deque<std::pair<double, std::size_t>> inbox;  // Requests on their way, with when they reach it.
    bool stepping = false;
    bool dead = false;
  };
  // Transfers share the bandwidth equally, so each is known by how much a transfer will have got when it ends.
  struct Link {
    std::multimap<double, std::size_t> transfers;
    double served_bits = 0;
    double updated_s = 0;
    std::uint64_t next_end = 0;  // The serial of the one event that still counts.
  };
  struct Flight {
    Job job;
    std::vector<std::uint64_t> blocks;  // If it has documents.
    std::size_t kdn = 0;
    double transfer_bits = 0;
    bool open = false;
    std::optional<std::size_t> prefill_worker;  // Until its leg has ended, `job` is that leg.
    Job decode_job;
    bool is_split = false;
  };

  struct Sent {
    TraceRequest request;
    std::size_t agent;
  };

  void schedule_turns(const std::vector<Users::Due>& due, double now);
  void arrive(std::size_t request, double now, Driver& driver);
  void send_turn(std::size_t agent, double now, Driver& driver);
  void finish(std::size_t request, double now, Driver& driver);
  std::uint64_t schedule(double at_s, Event::Kind kind, std::size_t subject);
  std::vector<std::uint64_t> blocks_with(std::span<const std::uint32_t> documents, const TraceRequest& request) const;
  void handle(const Event& event, Driver& driver);
  void send(std::size_t request, double now);
  void move_kv(std::size_t request, std::size_t source, std::uint64_t tokens, double now);
  void hand_over(std::size_t request, std::uint32_t cached_tokens, double now, Driver& driver);
  void begin_step(std::size_t worker, double now);
  void end_step(std::size_t worker, double now, Driver& driver);
  void advance_link(std::size_t kdn, double now, std::optional<std::size_t> joining);
  void fail_worker(std::size_t worker, double now, Driver& driver);

  const Workload& workload_;
  const Setting& setting_;
  std::deque<BlockCache> caches_;
  std::vector<Node> nodes_;
  std::array<Link, kKdnCount> links_;
  WorkerLinks worker_links_{setting_.worker_count(), setting_.link_speed()};
  std::optional<Users> users_;
  std::deque<Sent> turns_;  // By request, if there are users.
  std::deque<Flight> flights_;
  std::vector<Sample> samples_;
  std::vector<bool> is_foreign_;  // By request.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::uint64_t serial_ = 0;
};

}  // namespace kvroute::bench
