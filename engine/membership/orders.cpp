#include "engine/membership/orders.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kAdded = "workers/", kDrained = "drains/";
// Above this, what was withdrawn is forgotten at once.
constexpr std::size_t kMaxOrders = 4 * kMaxWorkers;

std::string key_for(std::string_view folder, const std::string& id) { return std::string(folder) + id; }

}  // namespace

bool Orders::is_key(std::string_view key) { return key.starts_with(kAdded) || key.starts_with(kDrained); }

void Orders::give(const std::string& key, Json value) {
  if (value.is_null() && !stands(key)) return;
  Order& order = orders_[key];
  order = {std::max(order.stamp + 1, now_us()), std::move(value)};
  ++revision_;
  if (on_change) on_change(key);
}

std::variant<std::string, Rejection> Orders::add(const Json& entry) {
  const WorkerSpec server = worker_from(entry, *config_.get());
  if (std::optional<Rejection> rejection = membership_.add(server)) return *std::move(rejection);
  for (const WorkerSpec& worker : ranks_of(server)) give(key_for(kAdded, worker.id), entry);
  return server.id;
}

bool Orders::remove(const std::string& id) {
  // The other routers keep a worker of the config or of discovery, so its drain must stay.
  const bool was_added = stands(key_for(kAdded, id));
  if (!membership_.remove(id)) return false;
  if (was_added) give(key_for(kDrained, id), nullptr);
  return true;
}

bool Orders::set_draining(const std::string& id, bool draining) {
  if (!membership_.set_draining(id, Membership::Drain::ordered, draining)) return false;
  give(key_for(kDrained, id), draining ? Json(true) : Json());
  return true;
}

bool Orders::take(const std::string& key, const Json& stored) {
  if (!is_key(key)) throw std::runtime_error("it is about neither a worker nor a drain");
  Order fresh{stored.at("stamp"), stored.at("order")};
  Order& order = orders_[key];
  if (fresh.stamp <= order.stamp) return fresh.stamp == order.stamp;
  const bool is_news = fresh.value != order.value;
  order = std::move(fresh);
  ++revision_;
  try {
    if (is_news || key.starts_with(kDrained)) carry_out(key, order);
  } catch (const std::exception& error) {
    log::warn("{} was added through the API, and is left out: {}", printable(key), error.what());
  }
  return true;
}

void Orders::carry_out(const std::string& key, Order& order) {
  const std::string id = key.substr(key.find('/') + 1);
  if (key.starts_with(kDrained)) {
    if (!membership_.set_draining(id, Membership::Drain::ordered, !order.value.is_null()))
      order.absent_since = membership_.clock().now();
    return;
  }
  if (order.value.is_null()) {
    if (!membership_.is_in_config(id)) membership_.remove(id);
    return;
  }
  for (WorkerSpec& worker : ranks_of(worker_from(order.value, *config_.get()))) {
    if (worker.id != id) continue;
    worker.dp_size = 1;  // The other ranks have orders of their own.
    worker.dp_first_rank = 0;
    if (const std::optional<Rejection> rejection = membership_.add(worker))
      throw std::runtime_error(rejection->message);
  }
}

// A worker that has left and comes back under the same id is another one, such as a new pod at an old address.
void Orders::arrived(const std::string& id) {
  const auto drain = orders_.find(key_for(kDrained, id));
  if (drain == orders_.end() || drain->second.value.is_null()) return;
  if (drain->second.has_left) return give(drain->first, nullptr);
  drain->second.absent_since.reset();
  membership_.set_draining(id, Membership::Drain::ordered, true);
}

void Orders::left(const std::string& id) {
  give(key_for(kAdded, id), nullptr);
  const auto drain = orders_.find(key_for(kDrained, id));
  if (drain == orders_.end()) return;
  drain->second.has_left = true;
  drain->second.absent_since = membership_.clock().now();
}

void Orders::sweep() {
  const bool is_full = orders_.size() > kMaxOrders;
  const std::int64_t oldest = now_us() - std::chrono::microseconds(kKept).count();
  const Time now = membership_.clock().now();
  revision_ += std::erase_if(orders_, [&](const auto& entry) {
    const Order& order = entry.second;
    if (order.value.is_null()) return is_full || order.stamp < oldest;
    return order.absent_since && (is_full || now - *order.absent_since > kKept);
  });
}

}  // namespace kvroute
