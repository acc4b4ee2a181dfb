#include "engine/request/scan.hpp"

#include <fmt/core.h>

#include "engine/request/prompt_hash.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

namespace dom = simdjson::dom;
using Problem = std::optional<ApiError>;

constexpr std::size_t kMaxModelBytes = 4096;

ApiError wrong_type(std::string_view field, std::string_view wanted) {
  return {400, "invalid_type", fmt::format("'{}' must be {}.", field, wanted), field};
}

// As CacheRoute reads one, since its clients send "yes" and 1.
Problem read_flag(dom::element value, std::string_view field, bool& out) {
  if (value.is_array() || value.is_object()) return wrong_type(field, "true or false");
  const std::string_view word = trim(text_of(value));
  out = (value.is_bool() && value.get_bool().value_unsafe()) ||
        (value.is_int64() && value.get_int64().value_unsafe() == 1) ||
        (!word.empty() && http::is_one_of(word, {"true", "1", "yes", "y"}));
  return std::nullopt;
}

Problem read_knowledge_ids(dom::element value, std::vector<KnowledgeId>& ids) {
  constexpr std::string_view kField = "knowledge_ids";
  ids.clear();
  if (value.is_null()) return std::nullopt;
  dom::array list;
  if (value.get(list) != simdjson::SUCCESS) return wrong_type(kField, "a list of strings");
  for (const dom::element item : list) {
    if (!item.is_string()) return wrong_type(kField, "a list of strings");
    if (text_of(item).size() > kMaxKnowledgeIdBytes || ids.size() == kMaxKnowledgeIds) {
      return ApiError{400, "too_large",
                      fmt::format("'{}' takes at most {} ids of at most {} bytes each.", kField, kMaxKnowledgeIds,
                                  kMaxKnowledgeIdBytes),
                      kField};
    }
    if (!trim(text_of(item)).empty()) ids.emplace_back(text_of(item));
  }
  return std::nullopt;
}

bool is_text_prompt(dom::element prompt) {
  dom::array batch;
  if (prompt.get(batch) != simdjson::SUCCESS) return prompt.is_string();
  for (const dom::element item : batch) {
    if (!item.is_string()) return false;
  }
  return batch.size() != 0;
}

Problem read_router_member(std::string_view key, dom::element value, Scan& scan) {
  if (key == "knowledge_ids") return read_knowledge_ids(value, scan.request.knowledge);
  if (key == "RAG") return read_flag(value, "RAG", scan.wants_retrieval);
  if (value.is_array() || value.is_object()) return wrong_type("Injection_type", R"("kvcache" or "text")");
  scan.request.wants_kv = !http::is_one_of(trim(text_of(value)), {"text", "prompt"});
  return std::nullopt;
}

Problem read_member(std::string_view key, dom::element value, std::uint32_t position, Endpoint endpoint, Scan& scan) {
  if (key == "model") {
    if ((!value.is_string() && !value.is_null()) || text_of(value).size() > kMaxModelBytes) {
      return wrong_type("model", "a string of at most 4096 bytes");
    }
    scan.request.model = text_of(value);
  } else if (key == "stream") {
    return read_flag(value, "stream", scan.request.streamed);
  } else if (key == "max_tokens" || key == "max_completion_tokens" || key == "max_output_tokens") {
    std::uint64_t count = 0;
    if (value.get(count) == simdjson::SUCCESS) scan.request.max_tokens = std::min<std::uint64_t>(count, UINT32_MAX);
  } else if (key == "previous_response_id") {
    scan.previous_response = text_of(value).substr(0, kMaxModelBytes);
  } else if (key == "messages" && endpoint == Endpoint::chat) {
    if (!value.is_array()) return wrong_type("messages", "a list");
    scan.prompt_member = position;
    scan.prompt_is_text = true;
  } else if (key == "prompt" && endpoint == Endpoint::completions) {
    if (!value.is_string() && !value.is_array() && !value.is_null()) return wrong_type("prompt", "a string or a list");
    scan.prompt_member = position;
    scan.prompt_is_text = is_text_prompt(value);
  } else if (key == "knowledge_ids" || key == "RAG" || key == "Injection_type") {
    scan.router_members.push_back(position);
    return read_router_member(key, value, scan);
  }
  return std::nullopt;
}

// The other routes' names for the parts of a prompt.
void find_other_part(std::string_view key, dom::element value, Endpoint endpoint, PromptParts& parts) {
  if (key == "system" || key == "instructions") parts.system = value;
  if (key == "input" && endpoint == Endpoint::responses && value.is_array()) {
    parts.messages = value;
  } else if (key == "input" || key == "text" || key == "input_ids" || key == "query" || key == "text_1") {
    if (!value.is_null()) parts.prompt = value;
  }
}

}  // namespace

std::variant<Scan, ApiError> scan_body(const std::string& body, Endpoint endpoint, std::uint32_t block_bytes) {
  LongTexts texts(body);
  const RequestJson json(texts.rest());
  if (json.error()) return *json.error();
  Scan scan;
  scan.request.needs_server = endpoint != Endpoint::chat && endpoint != Endpoint::completions;
  PromptParts parts;
  std::uint32_t position = 0;
  for (const auto [key, value] : json.root()) {
    if (Problem problem = read_member(key, value, position++, endpoint, scan)) return *std::move(problem);
    if (key == "messages") parts.messages = value;
    if (key == "prompt") parts.prompt = value;
    if (key == "tools") parts.tools = value;
    if (scan.request.needs_server) find_other_part(key, value, endpoint, parts);
    if (key == "stream_options") scan.has_stream_options = true;
    // Engines keep caches apart by these too; the last two are SGLang's.
    if ((key == "cache_salt" || key == "lora_path" || key == "extra_key") && !text_of(value).empty())
      parts.seed += hash64(text_of(value), hash64(key));
  }
  parts.seed = hash64(scan.request.model, parts.seed);
  scan.request.prompt = hash_prompt(parts, texts, block_bytes);
  if (endpoint == Endpoint::tokenizer) scan.request.prompt = {.opening = scan.request.prompt.opening};
  return scan;
}

void show_headers(Request& request, const http::Headers& headers, std::string_view session_header) {
  request.session = headers.find(session_header).value_or("");
  request.header = [&headers](std::string_view name) {
    return http::is_credential(name) ? std::nullopt : headers.find(name);
  };
}

}  // namespace kvroute
