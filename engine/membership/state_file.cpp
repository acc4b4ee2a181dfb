#include "engine/membership/state_file.hpp"

#include <filesystem>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr int kVersion = 1;
constexpr std::size_t kMaxFileBytes = 1U << 30U;

std::vector<Registration> read_nodes(const std::string& path, const std::string& text) {
  std::vector<Registration> nodes;
  if (trim(text).empty()) return nodes;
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
  for (const Json& entry : document["nodes"]) {
    try {
      nodes.push_back(read_registration(entry));
    } catch (const std::exception& error) {
      throw InputError(fmt::format("{}: nodes[{}]: {}", path, nodes.size(), error.what()));
    }
  }
  return nodes;
}

std::string file_text(const Registrations& registrations) {
  std::string nodes;
  for (const NodeKind kind : kNodeKinds) {
    for (const Registration* node : registrations.list(kind, true))
      nodes.append(nodes.empty() ? "\n" : ",\n").append(node->durable);
  }
  return fmt::format("{{\"version\":{},\"nodes\":[{}\n]}}\n", kVersion, nodes);
}

}  // namespace

StateFile::StateFile(std::string path, Registrations& registrations, io::Loop& loop, io::WorkPool& pool)
    : path_(std::move(path)), registrations_(registrations), loop_(loop), pool_(pool) {
  if (path_.empty()) return;
  try {
    const std::string text =
        std::filesystem::exists(path_) ? read_text_file(path_, kMaxFileBytes) : file_text(registrations);
    read_ = read_nodes(path_, text);
    replace_file(path_, text);
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("registry.state_file: {}; mend it, move it away or name another", error.what()));
  }
}

void StateFile::restore() {
  for (Registration& node : std::exchange(read_, {})) {
    if (const auto rejection = registrations_.put(std::move(node), Registrations::Event::restored))
      log::warn("a node in {} was not restored: {}", path_, rejection->message);
  }
}

io::Task<> StateFile::commit() {
  const std::uint64_t wanted = registrations_.revision();
  while (writing_ && written_ < wanted && !loop_.stopping()) {
    io::Signal ended(loop_);
    waiters_.push_back(&ended);
    co_await ended.wait();
    std::erase(waiters_, &ended);
  }
  if (path_.empty() || written_ >= wanted || writing_) co_return;

  writing_ = true;
  const std::uint64_t revision = registrations_.revision();
  const std::string text = file_text(registrations_);
  const std::function<void()> write = [&] { replace_file(path_, text); };
  try {
    co_await pool_.run(loop_, write);
    written_ = revision;
    failing_ = false;
  } catch (const std::exception& error) {
    // Nodes go on being served, and the next call tries again.
    if (!std::exchange(failing_, true)) log::at(log::Level::error, "a restart would lose nodes: {}", error.what());
  }
  writing_ = false;
  for (io::Signal* waiter : waiters_) waiter->notify();
}

}  // namespace kvroute
