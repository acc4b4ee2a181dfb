#include "bench/workload/trace_lines.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute::bench {
namespace {

constexpr double kBetweenUntimedSessionsMs = 1000;
constexpr std::uint64_t kLongestConversationTokens = 4'000'000;

// A recording has a number in place of a name that it keeps secret.
std::string name_in(dom::object line, std::string_view key) {
  if (!has_field(line, key)) return "";
  const dom::element value = field(line, key);
  if (!value.is_string() && !value.is_number()) throw InputError(fmt::format("{} must be a string or a number", key));
  return value.is_string() ? std::string(trim(text(line, key))) : simdjson::minify(value);
}

std::shared_ptr<const Origin> read_origin(dom::object line) {
  Origin origin{name_in(line, "model"), name_in(line, "tenant")};
  if (has_field(line, "priority")) {
    const double priority = parse_number(name_in(line, "priority")).value_or(NAN);
    if (!(std::abs(priority) <= INT32_MAX)) throw InputError("priority must be a whole number");
    origin.priority = static_cast<std::int32_t>(priority);
  }
  if (dom::object headers; has_field(line, "headers")) {
    if (field(line, "headers").get(headers) != simdjson::SUCCESS) throw InputError("headers must be an object");
    for (const auto [name, value] : headers)
      origin.headers[ascii_lower(name)] =
          value.is_string() ? std::string(value.get_string().value_unsafe()) : simdjson::minify(value);
  }
  const bool is_empty = origin.model.empty() && origin.tenant.empty() && !origin.priority && origin.headers.empty();
  return is_empty ? nullptr : std::make_shared<const Origin>(std::move(origin));
}

}  // namespace

void TraceLines::read_blocks(dom::object line, TraceRequest& request) const {
  for (const dom::element each : list(line, "hash_ids")) {
    const std::optional<std::uint64_t> id = id_of(each);
    if (!id) throw InputError(fmt::format("hash_ids[{}] must be an integer or a string", request.blocks.size()));
    // Chained here too, in case a trace names each block by its own content alone.
    request.blocks.push_back(mix(request.blocks.empty() ? 0 : request.blocks.back(), *id));
  }
  const auto stated = static_cast<std::uint32_t>(number(line, "input_length", kMaxTokens, true));
  const std::size_t wanted = (request.input_tokens + block_tokens_ - 1) / block_tokens_;
  if (request.blocks.size() > wanted || request.blocks.size() < stated / block_tokens_) {
    throw InputError(fmt::format(
        "hash_ids has {} ids, but an input_length of {} makes {} blocks of {} tokens; is --block-tokens right?",
        request.blocks.size(), stated, wanted, block_tokens_));
  }
}

void TraceLines::fill_with_own_blocks(TraceRequest& request) {
  while (request.blocks.size() < request.input_tokens / block_tokens_)
    request.blocks.push_back(hash64("own", ++own_blocks_));
}

// A turn that begins as the last one did has its whole prompt. Any other is added to the conversation, as AIPerf does.
void TraceLines::continue_conversation(dom::object line, const Conversation& so_far, TraceRequest& request) {
  has_delays_ = true;
  request.at_s = so_far.ended_ms + (has_field(line, "delay") ? number(line, "delay", 1e12, false) : 0);
  if (so_far.tokens == 0 ||
      (!so_far.blocks.empty() && !request.blocks.empty() && so_far.blocks[0] == request.blocks[0]))
    return;
  if (so_far.tokens + request.input_tokens > kLongestConversationTokens)
    throw InputError(
        fmt::format("with this turn, its session is over the limit of {} tokens", kLongestConversationTokens));
  request.input_tokens += static_cast<std::uint32_t>(so_far.tokens);
  request.blocks = so_far.blocks;
}

TraceRequest TraceLines::read(dom::object line) {
  TraceRequest request;
  const bool is_aiperfs = has_field(line, "session_id");
  const bool is_timed = !is_aiperfs || has_field(line, "timestamp");
  if (is_timed) request.at_s = number(line, "timestamp", 1e15, false);
  request.input_tokens = static_cast<std::uint32_t>(std::max(number(line, "input_length", kMaxTokens, true), 1.0));
  request.output_tokens =
      static_cast<std::uint32_t>(std::max(number(line, "output_length", kMaxOutputTokens, true), 1.0));
  if (!is_aiperfs || has_field(line, "hash_ids")) read_blocks(line, request);
  const std::string_view key = has_field(line, "session") ? "session" : "session_id";
  if (const auto id = has_field(line, key) ? id_of(field(line, key)) : std::nullopt) request.session = mix(1, *id);
  request.origin = read_origin(line);
  if (!is_aiperfs) return request;

  if (request.session == 0) throw InputError("session_id must be an integer or a string");
  const Conversation untimed{kBetweenUntimedSessionsMs * static_cast<double>(conversations_.size())};
  Conversation& conversation = conversations_.try_emplace(request.session, untimed).first->second;
  if (!is_timed) continue_conversation(line, conversation, request);
  fill_with_own_blocks(request);
  conversation = {request.at_s + 1000 * kAssumedTokenS * request.output_tokens,
                  std::uint64_t{request.input_tokens} + request.output_tokens, request.blocks};
  conversation.blocks.resize(request.input_tokens / block_tokens_);
  return request;
}

}  // namespace kvroute::bench
