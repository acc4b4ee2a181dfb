#include "engine/membership/state_file.hpp"

#include <filesystem>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr int kVersion = 1;
constexpr std::size_t kMaxFileBytes = 1U << 30U;

Json read_document(const std::string& path, const std::string& text) {
  if (trim(text).empty()) return {};
  Json document;
  try {
    // A node's values lie a few levels deeper here than in its requests.
    document = parse_json(text, RepeatedKeys::last_wins, 2 * kMaxJsonDepth);
  } catch (const JsonError& error) {
    throw InputError(fmt::format("{}: invalid JSON: {}", path, error.what()));
  }
  if (member(document, "version") != kVersion || !member(document, "nodes").is_array()) {
    throw InputError(fmt::format("{}: it is not a state file of version {}", path, kVersion));
  }
  for (const auto& order : member(document, "orders").items()) {
    if (!Orders::is_key(order.key()) || !member(order.value(), "stamp").is_number_integer() ||
        !order.value().contains("order"))
      throw InputError(fmt::format("{}: orders: \"{}\" is not an order", path, printable(order.key())));
  }
  return document;
}

std::vector<Registration> read_nodes(const std::string& path, const Json& document) {
  std::vector<Registration> nodes;
  for (const Json& entry : member(document, "nodes")) {
    try {
      nodes.push_back(read_registration(entry));
    } catch (const std::exception& error) {
      throw InputError(fmt::format("{}: nodes[{}]: {}", path, nodes.size(), error.what()));
    }
  }
  return nodes;
}

}  // namespace

std::string StateFile::text() const {
  std::string nodes, orders;
  for (const NodeKind kind : kNodeKinds) {
    for (const Registration* node : registrations_.list(kind, true))
      nodes.append(nodes.empty() ? "\n" : ",\n").append(node->durable);
  }
  for (const auto& [key, order] : orders_.all())
    orders += fmt::format("{}\n{}:{}", orders.empty() ? "" : ",", json_string(key), to_text(Orders::to_json(order)));
  return fmt::format("{{\"version\":{},\"nodes\":[{}\n],\"orders\":{{{}\n}}}}\n", kVersion, nodes, orders);
}

StateFile::StateFile(std::string path, Registrations& registrations, Orders& orders, io::Loop& loop, io::WorkPool& pool)
    : path_(std::move(path)), registrations_(registrations), orders_(orders), loop_(loop), pool_(pool) {
  if (path_.empty()) return;
  try {
    const std::string content = std::filesystem::exists(path_) ? read_text_file(path_, kMaxFileBytes) : text();
    const Json document = read_document(path_, content);
    read_nodes_ = read_nodes(path_, document);
    read_orders_ = member(document, "orders");
    replace_file(path_, content);
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("registry.state_file: {}; mend it, move it away or name another", error.what()));
  }
}

void StateFile::restore() {
  for (Registration& node : std::exchange(read_nodes_, {})) {
    if (const auto rejection = registrations_.put(std::move(node), Registrations::Event::restored))
      log::warn("a node in {} was not restored: {}", path_, rejection->message);
  }
  for (const auto& order : read_orders_.items()) orders_.take(order.key(), order.value());
  read_orders_ = nullptr;
}

io::Task<> StateFile::commit() {
  const std::uint64_t wanted = revision();
  while (writing_ && written_ < wanted && !loop_.stopping()) {
    io::Signal ended(loop_);
    waiters_.push_back(&ended);
    co_await ended.wait();
    std::erase(waiters_, &ended);
  }
  if (path_.empty() || written_ >= wanted || writing_) co_return;

  writing_ = true;
  const std::uint64_t writes = revision();
  const std::string content = text();
  const std::function<void()> write = [&] { replace_file(path_, content); };
  try {
    co_await pool_.run(loop_, write);
    written_ = writes;
    failing_ = false;
  } catch (const std::exception& error) {
    // Nodes go on being served, and the next call tries again.
    if (!std::exchange(failing_, true)) log::at(log::Level::error, "a restart would lose nodes: {}", error.what());
  }
  writing_ = false;
  for (io::Signal* waiter : waiters_) waiter->notify();
}

}  // namespace kvroute
