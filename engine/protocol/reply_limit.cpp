#include "engine/protocol/reply_limit.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/protocol/json_body.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

constexpr std::uint32_t kLeastThinkingBudget = 1024;  // By Anthropic's API, and so vLLM's.

bool is_above(std::string_view value, std::uint32_t most) { return parse_number(value).value_or(0) > most; }

void lower_limits(std::string_view object, std::uint32_t most, Splices& splices) {
  for (const auto& [key, value] : members_of(object)) {
    if (key == "sampling_params") lower_limits(value, most, splices);
    const bool is_limit = is_among(key, {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens",
                                         "n_predict", "min_tokens", "min_new_tokens"});
    if (is_limit && is_above(value, most)) splices.replace(value, std::to_string(most));
    if (key != "thinking") continue;
    for (const JsonMember& inner : members_of(value)) {
      if (inner.key != "budget_tokens" || !is_above(inner.value, most - 1)) continue;
      const bool has_room = most > kLeastThinkingBudget;
      splices.replace(has_room ? inner.value : value, has_room ? std::to_string(most - 1) : "null");
      break;
    }
  }
}

// The count that stands just ahead of `words`, unless it is only a bound.
std::optional<std::uint32_t> count_before(std::string_view text, std::string_view words) {
  const std::size_t end = text.find(words);
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view head = text.substr(0, end);
  const std::size_t start = head.find_last_not_of("0123456789") + 1;
  const std::optional<double> count = parse_number(head.substr(start));
  if (!count || *count > INT32_MAX || head.substr(0, start).ends_with("at least ")) return std::nullopt;
  return static_cast<std::uint32_t>(*count);
}

}  // namespace

std::string with_reply_limit(std::string_view body, std::uint32_t most) {
  Splices splices(body);
  lower_limits(body, most, splices);
  return splices.apply();
}

// As vLLM, SGLang and llama.cpp word it, in their releases so far.
std::optional<TooLong> read_too_long(std::string_view error) {
  const auto has_any = [error](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(phrases,
                               [error](std::string_view each) { return error.find(each) != std::string_view::npos; });
  };
  if (!has_any({"context length", "context_length", "context size", "max_model_len", "maximum model length",
                "maximum allowed length", "tokens is too large"}))
    return std::nullopt;
  TooLong found{.counts_reply = has_any({"completion", "output tokens", "max_tokens", "max_output_tokens"}) &&
                                !has_any({"without any output", "upper bound"})};
  for (const char* words : {" input tokens", " in the messages", " in your prompt", " tokens from the input"}) {
    if (!found.prompt_tokens) found.prompt_tokens = count_before(error, words);
  }
  return found;
}

}  // namespace kvroute
