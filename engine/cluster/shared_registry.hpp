#pragma once

#include "engine/cluster/etcd_mirror.hpp"
#include "engine/control_plane/directory.hpp"

namespace kvroute {

// Keeps the directory in step with those of other routers, through etcd. docs/scaling.md has the records' format.
//
// A node is alive while its `seen` key is, so only etcd can end a lease, and none ends while etcd is away. Of two
// records of one node the one with the later stamp wins, whichever reached etcd last.
class SharedRegistry final : public Directory::Observer, EtcdMirror::Listener {
 public:
  SharedRegistry(const Config& config, std::string router_id, Directory& directory, Counters& counters, io::Loop& loop);

  // `address` is where other routers can reach this one's control port.
  void start(const Url& address);
  const EtcdMirror& mirror() const { return mirror_; }
  // The control ports of the other routers.
  std::vector<Url> routers() const;

  void was_put(const Registration& node, Directory::Event event) override;
  void unregistered(NodeKind kind, const std::string& id) override;

 private:
  // The winning record of one node.
  struct Record {
    std::string text;
    std::string durable;       // Its registration, as the directory has it. Empty if that does not have it.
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
  void take_beat(const std::string& name, const std::string& text);
  void change(const std::string& name, const std::string& durable, bool starts);
  void write(const std::string& name, Record& record);
  io::Task<> stay_present(std::string value);

  const RegistryConfig& config_;
  std::string id_;
  std::string opening_;  // Of each value that this router writes.
  Directory& directory_;
  io::Loop& loop_;
  EtcdMirror mirror_;
  std::map<std::string, Record> records_;  // By KIND/ID.
  std::map<std::string, Url> routers_;
  Url address_;
  bool warned_of_address_ = false;
};

}  // namespace kvroute
