#include "engine/io/resolver.hpp"

#include <map>
#include <mutex>
#include <thread>

#include "engine/io/asio.hpp"

namespace kvroute::io {
namespace {

using Addresses = std::vector<std::string>;

// Beyond this many look-ups at once, the next waits for its turn.
constexpr std::size_t kMaxLookUps = 64;
// A full table forgets the names that nobody is waiting for.
constexpr std::size_t kMaxNames = 65536;
constexpr std::chrono::milliseconds kWaitForKnownName(250);

struct Name {
  bool is_pending = false;
  std::optional<Addresses> latest;
  Addresses last_found;
  std::string working;
  std::map<std::shared_ptr<Signal>, Loop*> waiters;
};

struct Names {
  std::mutex mutex;
  std::map<std::string, Name> by_host;
  std::size_t pending = 0;
};

// Never destroyed, since a look-up cannot be interrupted, and its thread may outlive main().
Names& names() {
  static Names& table = *new Names;
  return table;
}

std::optional<Addresses> look_up_and_block(const std::string& host) {
  static asio::io_context& context = *new asio::io_context;
  ErrorCode error;
  Addresses found;
  for (const auto& entry : asio::ip::tcp::resolver(context).resolve(host, "0", {}, error))
    found.push_back(entry.endpoint().address().to_string());
  if (error && error != asio::error::host_not_found) return std::nullopt;
  return found;
}

void run_look_up(const std::string& host) {
  std::optional<Addresses> found;
  try {
    found = look_up_and_block(host);
  } catch (const boost::system::system_error&) {
    found.reset();  // Out of descriptors.
  }
  const std::scoped_lock lock(names().mutex);
  Name& name = names().by_host.at(host);
  name.is_pending = false;
  --names().pending;
  name.latest = found;
  if (found && !found->empty()) name.last_found = *found;
  for (const auto& [signal, loop] : name.waiters) loop->post([done = signal] { done->notify(); });
}

// Joins the look-up of `host`, or starts one. False if there is no room for another yet.
bool join_look_up(const std::string& host, const std::shared_ptr<Signal>& done, Loop& loop) {
  const std::scoped_lock lock(names().mutex);
  if (names().by_host.size() >= kMaxNames)
    std::erase_if(names().by_host, [](auto& each) { return !each.second.is_pending && each.second.waiters.empty(); });
  Name& name = names().by_host[host];
  if (!name.is_pending) {
    if (names().pending == kMaxLookUps) return false;
    try {
      std::thread(run_look_up, host).detach();
    } catch (const std::system_error&) {
      return false;
    }
    name.is_pending = true;

    ++names().pending;
  }
  name.waiters.emplace(done, &loop);
  return true;
}

// Returns the name's latest addresses when its look-up ends, or at `deadline`.
Task<std::optional<Addresses>> look_up(Loop& loop, const std::string& host, Cancel* cancel, Time deadline) {
  const auto done = std::make_shared<Signal>(loop);
  const Cancel::Scope scope(cancel, [&done] { done->notify(); });
  bool is_wanted = true;
  while (is_wanted && !join_look_up(host, done, loop)) {
    const bool is_cancelled = co_await done->wait(now() + std::chrono::milliseconds(10));
    is_wanted = !is_cancelled && !loop.stopping() && now() < deadline;
  }
  if (is_wanted) co_await done->wait(deadline);
  const std::scoped_lock lock(names().mutex);
  Name& name = names().by_host[host];
  name.waiters.erase(done);
  co_return name.latest;
}

std::optional<Addresses> as_literal(const std::string& host) {
  ErrorCode error;
  const asio::ip::address address = asio::ip::make_address(host, error);
  if (error) return std::nullopt;
  return Addresses{address.to_string()};
}

// With the one that has worked first.
Addresses last_found(const std::string& host) {
  const std::scoped_lock lock(names().mutex);
  const auto known = names().by_host.find(host);
  if (known == names().by_host.end()) return {};
  Addresses addresses = known->second.last_found;
  std::ranges::rotate(addresses, std::ranges::find(addresses, known->second.working));
  return addresses;
}

}  // namespace

Task<std::optional<Addresses>> resolve(Loop& loop, const std::string& host) {
  if (std::optional<Addresses> literal = as_literal(host)) co_return literal;
  co_return co_await look_up(loop, host, nullptr, kNever);
}

Task<Addresses> addresses_to_try(Loop& loop, const std::string& host, Cancel& cancel) {
  if (std::optional<Addresses> literal = as_literal(host)) co_return *literal;
  co_await look_up(loop, host, &cancel, last_found(host).empty() ? kNever : now() + kWaitForKnownName);
  co_return last_found(host);
}

Task<std::string> address_in_use(Loop& loop, const std::string& host, Cancel& cancel) {
  if (std::optional<Addresses> literal = as_literal(host)) co_return literal->front();
  Addresses addresses = last_found(host);
  if (addresses.empty()) addresses = co_await addresses_to_try(loop, host, cancel);
  co_return addresses.empty() ? "" : addresses.front();
}

void note_working_address(const std::string& host, const std::string& address) {
  const std::scoped_lock lock(names().mutex);
  names().by_host[host].working = address;
}

}  // namespace kvroute::io
