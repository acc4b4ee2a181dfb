#pragma once

#include <deque>
#include <set>

#include "engine/dispatch/counters.hpp"
#include "engine/membership/etcd.hpp"

#include "engine/io/periodic.hpp"

namespace kvroute {

// Follows the keys under a prefix, and writes keys there in batches, through whatever befalls etcd. Nobody waits for
// it. Keys here are without the prefix. For one loop.
class EtcdMirror {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    // `listed` if it was found by a list, and so may be old.
    virtual void stored(const std::string& key, const std::string& value, bool listed) = 0;
    // `in_outage` if it went while keys could perhaps not be renewed.
    virtual void deleted(const std::string& key, bool in_outage) = 0;
    // An outage is over.
    virtual void caught_up() = 0;
  };

  EtcdMirror(const ClusterConfig& config, Counters& counters, io::Loop& loop)
      : etcd_(config, loop), prefix_(config.prefix + "/"), counters_(counters), follower_(loop), writer_(loop) {}

  enum class Urgency { batched, urgent };

  // Some key must be written at least every second, since a watch that is silent for a few counts as dead.
  void start(Listener& listener);
  // It lasts for `life` and up to a sixth more. Of writes to one key that are still waiting, the last counts. Keys go
  // out first in, first out; batched ones wait up to 0.25 s for others.
  void write(const std::string& key, std::string value, Duration life, Urgency urgency);
  bool has(const std::string& key) const { return revisions_.contains(key); }
  bool will_write(const std::string& key) const { return waiting_.contains(key) || sending_.contains(key); }

  bool in_step() const { return watching_ && !cannot_write_; }
  // Whether it has been in step, or has tried every member.
  bool has_tried_all(std::size_t members) const { return watching_ || failures_ >= members; }
  const std::string& problem() const { return problem_; }

 private:
  struct Write {
    std::string value;
    Duration life;
  };
  // Keys with one life that are written at about one time share an etcd lease, so that none needs a call of its own.
  struct Lease {
    std::int64_t id = 0;
    Time usable_until;
  };

  io::Task<Time> follow();
  io::Task<std::int64_t> list();
  void take_stored(const Json& entry, bool listed);
  std::string key_of(const Json& entry) const;
  std::string range_from(std::string_view key) const;
  io::Task<Time> write_waiting();
  io::Task<> send_batch();
  io::Task<std::int64_t> lease_for(Duration life);
  void note_problem(const std::string& problem);
  void end_outage();

  Etcd etcd_;
  std::string prefix_;
  Counters& counters_;

  Listener* listener_ = nullptr;
  std::map<std::string, std::int64_t> revisions_;  // Of the keys that etcd has.
  std::map<std::string, Write> waiting_, sending_;
  std::deque<std::string> order_;  // The keys of waiting_, oldest first.
  std::map<Duration, Lease> leases_;
  io::Periodic follower_, writer_;
  Time batch_due_;
  bool urgent_ = false;
  bool watching_ = false;
  bool cannot_write_ = false;
  std::size_t failures_ = 0;
  std::string problem_;
  std::map<std::string, Time> warned_at_;  // By problem.
};

}  // namespace kvroute
