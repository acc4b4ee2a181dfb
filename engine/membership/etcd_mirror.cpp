#include "engine/membership/etcd_mirror.hpp"

#include <ranges>

#include "base/text.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBatchInterval = 250ms;
constexpr Duration kRetryInterval = 200ms;
constexpr Duration kLongestSilence = 4s;
constexpr Duration kWarningInterval = 30s;
constexpr std::size_t kKeysPerPage = 128;
// By default etcd takes 128 operations and 1.5 MiB in one call.
constexpr std::size_t kKeysPerBatch = 120;
constexpr std::size_t kBytesPerBatch = 1400 << 10;

}  // namespace

void EtcdMirror::start(Listener& listener) {
  listener_ = &listener;
  follower_.start("the watch on etcd", [this] { return follow(); });
  writer_.start("the writes to etcd", [this] { return write_waiting(); });
}

void EtcdMirror::note_problem(const std::string& problem) {
  problem_ = problem;
  counters_.etcd_up = 0;
  std::erase_if(warned_at_, [](const auto& entry) { return io::now() > entry.second + kWarningInterval; });
  if (!follower_.is_stopped() && warned_at_.emplace(problem, io::now()).second)
    log::warn("{}; serving from the last view", problem);
}

std::string EtcdMirror::range_from(std::string_view key) const {
  std::string end = prefix_;
  ++end.back();
  return fmt::format(R"("key":"{}","range_end":"{}")", to_base64(prefix_ + std::string(key)), to_base64(end));
}

std::string EtcdMirror::key_of(const Json& entry) const {
  return from_base64(text_at(entry, "key")).erase(0, prefix_.size());
}

void EtcdMirror::take_stored(const Json& entry, bool listed) {
  const std::string key = key_of(entry);
  const std::int64_t revision = etcd_number(entry, "mod_revision");
  if (std::exchange(revisions_[key], revision) != revision)
    listener_->stored(key, from_base64(text_at(entry, "value")), listed);
}

io::Task<std::int64_t> EtcdMirror::list() {
  std::set<std::string> keys;
  std::int64_t revision = 0;
  for (std::string from;;) {
    const std::string body =
        fmt::format(R"({{{},"limit":{},"revision":"{}"}})", range_from(from), kKeysPerPage, revision);
    const Json page = co_await etcd_.call("kv/range", body);
    if (revision == 0) revision = etcd_number(member(page, "header"), "revision");
    for (const Json& entry : member(page, "kvs")) {
      from = *keys.insert(key_of(entry)).first + '\0';
      take_stored(entry, true);
    }
    if (member(page, "more") != true) break;
  }
  for (const auto& [key, version] : std::map(revisions_)) {
    if (keys.contains(key)) continue;
    revisions_.erase(key);
    listener_->deleted(key, true);
  }
  co_return revision;
}

// Whatever ends a watch, a list follows: that also serves when history was compacted, or etcd was restored.
io::Task<Time> EtcdMirror::follow() {
  const std::function<bool(const Json&)> take = [this](const Json& result) {
    if (!std::exchange(watching_, true) && !cannot_write_) end_outage();
    for (const Json& event : member(result, "events")) {
      if (member(event, "type") != "DELETE") {
        take_stored(member(event, "kv"), false);
      } else if (const std::string key = key_of(member(event, "kv")); revisions_.erase(key) != 0) {
        listener_->deleted(key, cannot_write_);
      }
    }
    return true;
  };

  try {
    const std::int64_t revision = co_await list();
    const std::string body =
        fmt::format(R"({{"create_request":{{{},"start_revision":"{}"}}}})", range_from(""), revision + 1);
    co_await etcd_.stream("watch", body, kLongestSilence, take);
  } catch (const EtcdError& error) {
    watching_ = false;
    ++failures_;
    note_problem(error.what());
  }
  co_return io::now() + kRetryInterval;
}

void EtcdMirror::write(const std::string& key, std::string value, Duration life, Urgency urgency) {
  if (value.size() > kBytesPerBatch) return log::warn("{} is too large for etcd, and is not shared", printable(key));
  if (waiting_.empty()) batch_due_ = io::now() + kBatchInterval;
  if (urgency == Urgency::urgent) urgent_ = true;
  if (waiting_.empty() || urgent_) writer_.wake();
  if (!waiting_.contains(key)) order_.push_back(key);
  waiting_[key] = {std::move(value), life};
}

io::Task<std::int64_t> EtcdMirror::lease_for(Duration life) {
  if (const Lease& lease = leases_[life]; io::now() < lease.usable_until) co_return lease.id;
  const Time asked = io::now();
  const std::chrono::seconds length = std::chrono::ceil<std::chrono::seconds>(life + life / 6);
  const std::string body = fmt::format(R"({{"TTL":{}}})", length.count());
  const Json granted = co_await etcd_.call("lease/grant", body);
  co_return (leases_[life] = {etcd_number(granted, "ID"), asked + length - life}).id;
}

io::Task<> EtcdMirror::send_batch() {
  for (std::size_t bytes = 0; !waiting_.empty() && sending_.size() < kKeysPerBatch;) {
    bytes += waiting_.at(order_.front()).value.size();
    if (bytes > kBytesPerBatch) break;
    sending_[order_.front()] = std::move(waiting_.extract(order_.front()).mapped());
    order_.pop_front();
  }
  std::string body = R"({"success":[)";
  for (const auto& entry : sending_) {
    const std::int64_t lease = co_await lease_for(entry.second.life);
    body += fmt::format(R"({{"request_put":{{"key":"{}","value":"{}","lease":"{}"}}}},)",
                        to_base64(prefix_ + entry.first), to_base64(entry.second.value), lease);
  }
  body.back() = ']';
  body += '}';
  co_await etcd_.call("kv/txn", body);
  // If etcd loses one of these before the watch has shown it, the next list must miss it too.
  for (const auto& entry : sending_) revisions_.try_emplace(entry.first, 0);
  sending_.clear();
  if (std::exchange(cannot_write_, false) && watching_) end_outage();
}

void EtcdMirror::end_outage() {
  log::info("in step with etcd");
  problem_.clear();
  counters_.etcd_up = 1;
  listener_->caught_up();
}

io::Task<Time> EtcdMirror::write_waiting() {
  if (waiting_.empty()) co_return kNever;
  if (!urgent_ && io::now() < batch_due_) co_return batch_due_;
  urgent_ = false;
  try {
    // What waited through an outage goes out after the list, which may show that it is out of date.
    for (std::size_t batches = waiting_.size() / kKeysPerBatch + 1; batches != 0 && !waiting_.empty() && watching_;
         --batches)
      co_await send_batch();
  } catch (const EtcdError& error) {
    for (const auto& [key, write] : sending_ | std::views::reverse) {
      if (waiting_.emplace(key, write).second) order_.push_front(key);
    }
    sending_.clear();
    leases_.clear();
    cannot_write_ = true;  // As when etcd is over its quota. Leases still run out then.
    note_problem(error.what());
  }
  co_return batch_due_ = io::now() + kBatchInterval;
}

}  // namespace kvroute
