#pragma once

#include "engine/membership/etcd_mirror.hpp"
#include "engine/membership/orders.hpp"
#include "engine/membership/registrations.hpp"

namespace kvroute {

// Keeps the registrations and the orders in step with those of other routers, through etcd. docs/scaling.md has the
// records' format.
//
// A node is alive while its `seen` key is, so only etcd can end its life, and none ends while etcd is away. Of two
// records of one node the one with the later stamp wins, whichever reached etcd last.
class SharedRegistry final : public Registrations::Observer, EtcdMirror::Listener {
 public:
  SharedRegistry(const Config& config, std::string router_id, Registrations& registrations, Orders& orders,
                 Counters& counters, io::Loop& loop);

  // Ends when it has caught up, or after a few seconds. `control` is the control port as bound.
  io::Task<> start(const Url& control);
  const EtcdMirror& mirror() const { return mirror_; }
  // The control ports of the other routers.
  std::vector<Url> routers() const;

  void was_put(const Registration& node, Registrations::Event event) override;
  void unregistered(NodeKind kind, const std::string& id) override;

 private:
  // The winning record of one node.
  struct Record {
    std::string text;
    std::string durable;       // Its registration, as this router has it. Empty if it has none.
    bool has_node = false;     // False once the node has left.
    std::int64_t stamp = 0;    // Microseconds, and above that of the record that it replaced.
    std::int64_t started = 0;  // The stamp of its last register call.
    Time stored_at = Time::min();
  };

  void stored(const std::string& key, const std::string& value, bool listed) override;
  void deleted(const std::string& key, bool in_outage) override;
  void caught_up() override;
  void expire_unless_seen(NodeKind kind, const std::string& id);
  void take_record(const std::string& name, const std::string& text, bool listed);
  void take_heartbeat(const std::string& name, const std::string& text);
  void change(const std::string& name, const std::string& durable, bool starts);
  void write(const std::string& name, Record& record);
  void write_order(const std::string& key);
  // An etcd that lacks an order, since its lease has ended or it has lost its data, gets it back.
  void write_missing_orders();

  const RegistryConfig& config_;
  const ClusterConfig& cluster_;
  io::Loop& loop_;
  std::string id_;
  std::string opening_;  // Of each value that this router writes.
  Registrations& registrations_;
  Orders& orders_;
  io::Periodic presence_;
  EtcdMirror mirror_;
  std::map<std::string, Record> records_;  // By KIND/ID.
  std::map<std::string, Url> routers_;
  Url address_;
  bool warned_of_address_ = false;
};

}  // namespace kvroute
