// A worker's role and connector.
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

constexpr std::uint16_t kP2pPort = 5710, kBootstrapPort = 8998;

template <class Enum, std::size_t kCount>
void read_name(const Setting& setting, const std::array<std::string_view, kCount>& names, Enum& out) {
  if (!setting.given()) return;
  std::string word;
  setting.text(word);
  word = ascii_lower(trim(word));
  std::ranges::replace_if(word, [](char c) { return c == '.' || c == '-'; }, '_');
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) setting.fail("must be one of " + listed({names.begin(), names.end()}));
  out = static_cast<Enum>(found - names.begin());
}

// A connector's name, an object, or false.
void read_transfer(const Setting& setting, KvTransfer& transfer) {
  if (!setting.given()) return;
  const KvTransfer inherited = std::exchange(transfer, {});
  if (setting.json() == false) return;
  if (setting.is_text()) {
    read_name(setting, kConnectorNames, transfer.connector);
  } else {
    setting.object([&](Setting::Keys& keys) {
      transfer.connector = inherited.connector;
      read_name(keys["connector"], kConnectorNames, transfer.connector);
      keys["host"].text(transfer.host);
      keys["port"].integer(transfer.port, 1, UINT16_MAX);
    });
    if (transfer.connector == Connector::none && !setting.json().contains("connector"))
      setting.fail(R"(has no connector; add one, such as "connector": "nixl")");
  }
  try {
    if (!transfer.host.empty()) transfer.host = parse_host(transfer.host);
  } catch (const UrlError& error) {
    setting.fail(fmt::format("host: {}", error.what()));
  }
  if (transfer.port == 0 && transfer.connector == inherited.connector) transfer.port = inherited.port;
  if (transfer.port == 0 && transfer.connector == Connector::p2p) transfer.port = kP2pPort;
  if (transfer.port == 0 && (transfer.connector == Connector::mooncake || transfer.connector == Connector::sglang))
    transfer.port = kBootstrapPort;
}

}  // namespace

void read_transfer_traits(Setting::Keys& keys, Role& role, KvTransfer& transfer) {
  read_name(keys["role"], kRoleNames, role);
  read_transfer(keys["kv_transfer"], transfer);
}

void take_role_label(std::string_view value, WorkerSpec& worker) {
  const auto* found = std::ranges::find(kRoleNames, ascii_lower(trim(value)));
  if (found != kRoleNames.end() && worker.transfer.connector != Connector::none)
    worker.role = static_cast<Role>(found - kRoleNames.begin());
}

void take_transfer_meta(const Json& meta, WorkerSpec& worker) {
  try {
    KvTransfer transfer = worker.transfer;
    read_transfer(Setting(member(meta, "kv_transfer"), "meta.kv_transfer"), transfer);
    worker.transfer = std::move(transfer);
  } catch (const InputError& error) {
    log::warn("the registration of {} is taken without its connector: {}", worker.id, printable(error.what()));
  }
  take_role_label(text_at(meta, "role"), worker);
}

}  // namespace kvroute
