#include "engine/membership/state_file.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr int kVersion = 1;
constexpr std::size_t kMaxFileBytes = 1U << 30U;

Json read_document(const std::string& path, const std::string& text) {
  if (trim(text).empty()) {
    log::warn("{} is empty, so any registered nodes, added workers and drains that it had are lost", path);
    return {};
  }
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

// A disk that is full or sick is no mistake in the config.
bool may_pass(const std::exception& error) {
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  return failure != nullptr && dynamic_cast<const std::filesystem::filesystem_error*>(&error) == nullptr &&
         std::ranges::count(std::array{ENOSPC, EDQUOT, EFBIG, EIO}, failure->code().value()) != 0;
}

}  // namespace

// The state file itself is replaced at each change, so another one bears the lock. If that cannot be made, then neither
// can a draft, which is reported.
void StateFile::lock() {
  lock_ = Descriptor(open((path_ + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (lock_.get() >= 0 && flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw std::runtime_error(fmt::format("registry.state_file: another router is using {}; give each its own", path_));
}

void StateFile::note_failure(const std::exception& error) {
  if (std::exchange(problem_, error.what()).empty())
    log::at(log::Level::error, "a restart would lose nodes and orders: {}", problem_);
}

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
  lock();
  try {
    const std::string content = std::filesystem::exists(path_) ? read_text_file(path_, kMaxFileBytes) : text();
    const Json document = read_document(path_, content);
    read_nodes_ = read_nodes(path_, document);
    read_orders_ = member(document, "orders");
    replace_file(path_, document.is_null() ? text() : content);
  } catch (const std::runtime_error& error) {
    if (may_pass(error)) {
      note_failure(error);
      return;
    }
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
  if (path_.empty() || (written_ >= wanted && problem_.empty()) || writing_) co_return;

  writing_ = true;
  const std::uint64_t writes = revision();
  const std::string content = text();
  const std::function<void()> write = [&] { replace_file(path_, content); };
  try {
    co_await pool_.run(loop_, write);
    written_ = writes;
    problem_.clear();
  } catch (const std::exception& error) {
    // Nodes go on being served, and the next call tries again.
    note_failure(error);
  }
  writing_ = false;
  for (io::Signal* waiter : waiters_) waiter->notify();
}

}  // namespace kvroute
