#include "engine/telemetry/recorder.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <random>

#include "base/input_error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"

namespace kvroute {
namespace {

constexpr std::uint64_t kBlockTokens = 512;  // The trace reader's default.
constexpr std::size_t kMaxQueuedBytes = 64 << 20;
constexpr std::size_t kMaxModels = 1024;

}  // namespace

Recorder::Recorder(const std::string& path, Counters& counters)
    : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)), counters_(counters) {
  if (file_.get() < 0)
    throw InputError(fmt::format("--record: cannot write {}: {}", path, std::generic_category().message(errno)));
  for (std::random_device device; salt_.size() < 32;) salt_ += static_cast<char>(device());
  thread_ = std::thread([this] { keep_writing(); });
}

Recorder::~Recorder() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Recorder::add(Recorded record) {
  std::size_t bytes = sizeof record + sizeof(std::uint64_t) * record.prompt.blocks.size() + record.model.size() +
                      record.tenant.size() + record.session.size();
  for (const auto& [name, value] : record.headers) bytes += name.size() + value.size();
  const std::scoped_lock lock(mutex_);
  if (queued_bytes_ + bytes > kMaxQueuedBytes) {
    ++counters_.records_dropped;
    return;
  }
  queued_bytes_ += bytes;
  queue_.push_back(std::move(record));
}

void Recorder::keep_writing() {
  for (bool last = false, failing = false; !last;) {
    std::unique_lock lock(mutex_);
    last = wake_.wait_for(lock, std::chrono::milliseconds(100), [this] { return closing_; });
    const std::vector<Recorded> records = std::exchange(queue_, {});
    queued_bytes_ = 0;
    lock.unlock();
    if (records.empty()) continue;

    std::string text;
    for (const Recorded& record : records) text += line_for(record);
    const off_t end = ::lseek(file_.get(), 0, SEEK_END);
    if (file_.write_all(text)) {
      failing = false;
      continue;
    }
    if (!std::exchange(failing, true)) log::warn("cannot record: {}", std::generic_category().message(errno));
    counters_.records_dropped += records.size();
    std::ignore = ::ftruncate(file_.get(), end);  // Half a line would spoil the whole trace.
  }
}

// 53 bits, which every JSON reader keeps.
std::uint64_t Recorder::salted(std::string_view bytes) const {
  const std::string input = salt_ + std::string(bytes);
  const auto digest = sha256(input);
  std::uint64_t value = 0;
  std::memcpy(&value, digest.data(), sizeof value);
  return value >> 11U;
}

// Fixed for a model by its first long prompt with a count, since two prompts share ids only if they are cut alike.
double Recorder::size_per_token(const Recorded& record) {
  if (record.prompt.in_tokens) return 1;
  if (const auto known = bytes_per_token_.find(record.model); known != bytes_per_token_.end()) return known->second;
  const std::uint32_t tokens = record.usage.prompt_tokens.value_or(0);
  if (tokens < kBlockTokens || record.prompt.is_partly_unseen || bytes_per_token_.size() == kMaxModels)
    return TokenSizes::kDefault;
  return bytes_per_token_[record.model] = std::clamp(static_cast<double>(record.prompt.size) / tokens, 0.5, 16.0);
}

std::string Recorder::line_for(const Recorded& record) {
  const Prompt& prompt = record.prompt;
  const double per_token = size_per_token(record);
  const auto estimate = static_cast<std::uint32_t>(std::ceil(static_cast<double>(prompt.size) / per_token));
  const std::uint64_t tokens = std::clamp(record.usage.prompt_tokens.value_or(estimate), 1U, 100'000'000U);

  std::vector<std::uint64_t> ids;
  for (std::uint64_t end = kBlockTokens; end < tokens + kBlockTokens; end += kBlockTokens) {
    // The hash of our block that ends nearest to the trace's. Past the prompt's end, the last one stands in.
    const auto block = static_cast<std::size_t>(std::max(std::round(end * per_token / prompt.block_size), 1.0));
    const std::uint64_t chain = prompt.blocks.empty() ? 0 : prompt.blocks[std::min(block, prompt.blocks.size()) - 1];
    ids.push_back(salted(fmt::format("{} {}", end, chain)));
  }
  std::string line = fmt::format(
      R"({{"timestamp":{:.3f},"input_length":{},"output_length":{},"model":{})", 1000 * record.arrived_unix_s, tokens,
      std::clamp(record.usage.output_tokens.value_or(1), 1U, 1'000'000U), json_string(record.model));
  line += fmt::format(R"(,"duration_ms":{:.0f}{})", 1000 * record.took_s,
                      record.usage.ending == Ending::tool_call ? R"(,"stop":"tool_use")" : "");
  if (!record.transfer.empty())
    line += fmt::format(R"(,"transfer":"{}","moved_tokens":{})", record.transfer, record.moved_tokens);
  for (const auto& [key, name] : {std::pair("adapter", &record.adapter), std::pair("tenant", &record.tenant),
                                  std::pair("session", &record.session)}) {
    if (name->empty()) continue;
    const bool is_public = name == &record.tenant && record.is_tenant_listed;
    line += fmt::format(R"(,"{}":{})", key, is_public ? json_string(*name) : std::to_string(salted(key + *name)));
  }
  if (record.priority != 0) line += fmt::format(R"(,"priority":{})", record.priority);
  std::vector<std::string> headers;
  headers.reserve(record.headers.size());
  for (const auto& [name, value] : record.headers) headers.push_back(json_string(name) + ":" + json_string(value));
  if (!headers.empty()) line += fmt::format(R"(,"headers":{{{}}})", fmt::join(headers, ","));
  return line + fmt::format(",\"hash_ids\":[{}]}}\n", fmt::join(ids, ","));
}

}  // namespace kvroute
