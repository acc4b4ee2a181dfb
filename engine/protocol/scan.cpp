#include "engine/protocol/scan.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "engine/protocol/dialect.hpp"
#include "engine/protocol/multipart.hpp"
#include "engine/protocol/resume/continuable.hpp"

namespace kvroute {
namespace {

namespace dom = simdjson::dom;
using Problem = std::optional<ApiError>;

// Of a model, an adapter, a session and a response.
constexpr std::size_t kMaxNameBytes = 4096;

ApiError wrong_type(std::string_view field, std::string_view wanted) {
  return {400, "invalid_type", fmt::format("'{}' must be {}.", field, wanted), field};
}

// As CacheRoute reads a flag, since its clients send "yes" and 1.
bool means_true(std::string_view word) { return http::is_one_of(trim(word), {"true", "1", "yes", "y"}); }

Problem read_flag(dom::element value, std::string_view field, bool& out) {
  if (value.is_array() || value.is_object()) return wrong_type(field, "true or false");
  out = (value.is_bool() && value.get_bool().value_unsafe()) ||
        (value.is_int64() && value.get_int64().value_unsafe() == 1) || means_true(text_of(value));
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

// A name, or a list of that name for a batch. Anything else gets a name that no worker lists, so the gate denies reuse.
std::string adapter_in(dom::element value) {
  if (value.is_string() || value.is_null()) return std::string(text_of(value));
  dom::array batch;
  if (value.get(batch) != simdjson::SUCCESS) return simdjson::minify(value);
  for (const dom::element each : batch) {
    if ((!each.is_string() && !each.is_null()) || text_of(each) != text_of(*batch.begin()))
      return simdjson::minify(value);
  }
  return batch.size() == 0 ? "" : std::string(text_of(*batch.begin()));
}

Problem read_prompt_member(std::string_view key, dom::element value, std::uint32_t position, Scan& scan) {
  if (key == "messages" && scan.request.api == Api::chat) {
    if (!value.is_array()) return wrong_type("messages", "a list");
    scan.prompt_member = position;
    scan.prompt_is_text = true;
  } else if (key == "prompt" && scan.request.api == Api::completions) {
    if (value.is_number() || value.is_bool()) return wrong_type("prompt", "a string or a list");
    scan.prompt_member = position;
    scan.prompt_is_text = is_text_prompt(value);
    if (const JsonValue second = value.at(1); is_given(second) && !second.is_number()) {
      scan.request.is_simple = false;
      scan.prompts = static_cast<std::uint32_t>(value.get_array().value_unsafe().size());
    }
  }
  return std::nullopt;
}

bool is_transfer_field(std::string_view key) {
  return key.ends_with("_transfer_params") || key.starts_with("bootstrap_") || key.starts_with("disagg_") ||
         key == "kv_hints";
}

bool hides_transfer_field(dom::element value) {
  dom::object members;
  if (value.get(members) != simdjson::SUCCESS) return false;
  for (const auto [key, inner] : members) {
    if (is_transfer_field(key) || hides_transfer_field(inner)) return true;
  }
  return false;
}

// Several replies, a reply that comes later, or the log-probabilities of the prompt.
bool needs_one_worker(std::string_view key, dom::element value) {
  if (is_among(key, {"n", "best_of"})) return count_of(present(value)).value_or(1) > 1;
  return is_among(key, {"echo", "prompt_logprobs", "background", "use_beam_search"}) && !value.is_null() &&
         (!value.is_bool() || value.get_bool().value_unsafe());
}

// What decides how many tokens a request uses, and whether its reply shows them.
void read_for_metering(std::string_view key, dom::element value, Scan& scan) {
  const Api api = scan.request.api;
  const JsonValue given = present(value);
  if (is_among(key, {"max_tokens", "max_completion_tokens", "max_output_tokens", "sampling_params", "n_predict"})) {
    ++scan.limits;
    scan.has_own_limit = api == Api::responses ? key == "max_output_tokens"
                         : api == Api::generate
                             ? key == "sampling_params" && !is_given(given["max_tokens"])
                             : key == "max_tokens" || (api == Api::chat && key == "max_completion_tokens");
  }
  if (key == "sampling_params") {
    if (is_given(given["max_tokens"]) && is_given(given["max_new_tokens"])) ++scan.limits;
    scan.choices = std::max(scan.choices, count_of(given["n"]).value_or(1));
    scan.hides_tokens = scan.hides_tokens || is_given(given["stream_interval"]);
  }
  if (key == "n_cmpl") scan.choices = std::max(scan.choices, count_of(given).value_or(1));
  if (key == "include_reasoning") scan.hides_tokens = scan.hides_tokens || !is_true(given);
  if (key == "background")
    scan.is_background = api == Api::responses && is_given(given) && !(value.is_bool() && !is_true(given));
  if (key == "stream") scan.has_respelled_stream = !value.is_bool();
  if (key == "stream_options") scan.asks_for_running_usage = is_true(given["continuous_usage_stats"]);
}

// Of repeated keys the last counts, as it does in engines.
Problem read_member(std::string_view key, dom::element value, std::uint32_t position, Scan& scan) {
  Request& request = scan.request;
  // vLLM hands the extra arguments in the last two to its connector.
  if (is_transfer_field(key) || (is_among(key, {"sampling_params", "vllm_xargs"}) && hides_transfer_field(value)))
    scan.transfer_members.push_back(position);
  if (key == "model") {
    if ((!value.is_string() && !value.is_null()) || text_of(value).size() > kMaxNameBytes) {
      return wrong_type("model", "a string of at most 4096 bytes");
    }
    request.model = text_of(value);
  } else if (key == "stream") {
    return read_flag(value, "stream", request.streamed);
  } else if (key == "stream_options") {
    scan.stream_options = value.is_object() ? simdjson::minify(value) : "{}";
    const JsonValue asks = value["include_usage"];
    scan.asks_for_usage = false;
    if (is_given(asks) && !asks.is_object() && !asks.is_array())
      return read_flag(asks.value_unsafe(), "include_usage", scan.asks_for_usage);
  } else if (key == "cache_salt" || key == "extra_key") {
    if (!is_empty(value)) scan.salts.append(key).append(simdjson::minify(value));
  } else if (key == "priority") {
    scan.has_priority = true;
  } else if (equals_ignoring_case(key, "model")) {
    scan.has_respelled_model = true;
  } else if (is_among(key, {"max_tokens", "max_completion_tokens", "max_output_tokens", "sampling_params"})) {
    std::uint64_t count = 0;
    // SGLang and vLLM name it differently in `sampling_params`.
    const JsonValue limit = value.is_object() ? either(value["max_new_tokens"], value["max_tokens"]) : present(value);
    if (limit.get(count) == simdjson::SUCCESS) request.max_tokens = std::min<std::uint64_t>(count, UINT32_MAX);
  } else if (key == "previous_response_id" && request.api == Api::responses && !text_of(value).empty()) {
    scan.response_id = text_of(value);
  } else if (key == "knowledge_ids" || key == "RAG" || key == "Injection_type") {
    scan.router_members.push_back(position);
    return read_router_member(key, value, scan);
  } else if (needs_one_worker(key, value)) {
    request.is_simple = false;
    if (key == "n" || key == "best_of") scan.choices = std::max(scan.choices, count_of(present(value)).value_or(1));
  } else if (!request.needs_server) {
    return read_prompt_member(key, value, position, scan);
  }
  return std::nullopt;
}

// Claude Code's `metadata.user_id` is "user_…_session_ID", or JSON with a session_id. Other clients' is a user.
std::string_view session_in_user_id(std::string_view user_id) {
  constexpr std::string_view kInJson = R"("session_id")", kAtEnd = "_session_";
  if (const std::size_t key = user_id.find(kInJson); key != std::string_view::npos) {
    const std::string_view rest = user_id.substr(key + kInJson.size());
    const std::string_view value = rest.substr(rest.find('"') + 1);
    return value.substr(0, value.find('"'));
  }
  const std::size_t mark = user_id.rfind(kAtEnd);
  return mark == std::string_view::npos ? "" : user_id.substr(mark + kAtEnd.size());
}

std::string_view session_in(const JsonValue& body) {
  for (const char* key : {"session_id", "prompt_cache_key"}) {
    if (const std::string_view session = text_of(body[key]); !session.empty()) return session;
  }
  return session_in_user_id(text_of(body["metadata"]["user_id"]));
}

std::uint64_t cache_key_of(const Request& request, const ScanContext& context) {
  const std::uint64_t key =
      context.cache_key ? context.cache_key(request.model_request()) : hash64(request.adapter, hash64(request.model));
  return context.salt == 0 ? key : mix(key, context.salt);
}

// Call it once the model and the stored response have been read.
void resolve_names(const ScanContext& context, Scan& scan) {
  Request& request = scan.request;
  if (!scan.response_id.empty()) request.stored_response = hash64(scan.response_id, context.owner);
  request.any_model = request.model.empty() && (!scan.is_json || request.stored_response);
  scan.asked_model = request.model;
  if (context.rename && !request.any_model) request.model = context.rename(scan.asked_model);
}

void read_prompt(const JsonValue& body, LongTexts& texts, const ScanContext& context, Scan& scan) {
  Request& request = scan.request;
  Ancestry ancestry{.has_parent = request.stored_response.has_value()};
  if (ancestry.has_parent && context.histories != nullptr)
    ancestry.parent = context.histories->find(*request.stored_response);
  PromptWriter out(texts, cache_key_of(request, context), context.block_bytes, ancestry.parent.get());
  // Engines keep caches apart by these on every route; the second is SGLang's.
  for (const char* key : {"cache_salt", "extra_key"}) out.option(key, body[key]);
  if (is_given(body["truncate_prompt_tokens"])) out.mark_unseen();
  dialect_of(request.api).write_prompt(body, out);
  request.prompt = out.finish();
  ancestry.preamble = out.preamble();
  bool stores = true;
  if (body["store"].is_bool()) stores = body["store"].get_bool().value_unsafe();
  if (request.api == Api::responses && request.has_prefill && stores) scan.ancestry = std::move(ancestry);
  if (!request.has_prefill) request.prompt = {.opening = request.prompt.opening};
}

void read_engines_names(const JsonValue& body, const ScanContext& context, Scan& scan) {
  scan.names_session = is_given(body["session_id"]) || is_given(body["session_params"]);
  constexpr std::size_t kMostRids = 1024, kTagDigits = 16;
  const auto add_rid = [&scan](const JsonValue& rid) {
    if (!text_of(rid).empty() && scan.rids.size() < kMostRids)
      scan.rids.emplace_back(text_of(rid).substr(0, kMaxNameBytes));
  };
  add_rid(body["rid"]);
  for_each_item(body["rid"], add_rid);
  std::string_view session = text_of(body["session_params"]["id"]);
  // The client may have the id with its tenant's tag, or without.
  if (session.find_first_not_of("0123456789abcdef") == kTagDigits) session.remove_prefix(kTagDigits + 1);
  scan.has_session_history = !session.empty() && !scan.request.stored_response;
  if (scan.has_session_history) scan.request.stored_response = mix(hash64(session, context.owner), 1);
}

Problem scan_json(const std::string& body, const Route& route, const ScanContext& context, Scan& scan) {
  LongTexts texts(body);
  if (const std::size_t bytes = JsonBody::bytes_to_parse(texts.rest()); bytes != 0 && context.reserve) {
    if (Problem problem = context.reserve(bytes)) return problem;
  }
  const JsonBody json(texts.rest());
  if (json.error()) return json.error();
  scan.is_json = true;
  std::uint32_t position = 0;
  std::string by_path, by_number;  // SGLang's way to name an adapter, and llama.cpp's.
  for (const auto [key, value] : json.members()) {
    if (Problem problem = read_member(key, value, position++, scan)) return problem;
    read_for_metering(key, value, scan);
    if (key == "lora_path") by_path = adapter_in(value);
    if (key == "lora") by_number = adapter_in(value);
  }
  scan.request.adapter = (by_path + by_number).substr(0, kMaxNameBytes);
  scan.request.session = session_in(json.root()).substr(0, kMaxNameBytes);
  if (!route.id.empty()) scan.response_id = route.id;
  resolve_names(context, scan);
  read_prompt(json.root(), texts, context, scan);
  read_engines_names(json.root(), context, scan);
  if (context.resumes_streams && scan.request.streamed && scan.request.generates)
    scan.continuable = read_continuable(json.root(), scan.request.api);
  return std::nullopt;
}

Problem scan_form(std::string_view body, std::string_view boundary, Request& request) {
  if (boundary.empty()) return ApiError{400, "invalid_header", "The Content-Type names no boundary for its form."};
  const std::string_view model = form_field(body, boundary, "model").value_or("");
  if (model.size() > kMaxNameBytes) return wrong_type("model", "a string of at most 4096 bytes");
  request.model = model;
  request.streamed = means_true(form_field(body, boundary, "stream").value_or(""));
  return std::nullopt;
}

bool has_anthropic_blocks(const JsonValue& messages) {
  bool any = false;
  for_each_item(messages, [&](const JsonValue& message) {
    for_each_item(message["content"], [&](const JsonValue& block) {
      any = any || is_among(text_of(block["type"]),
                            {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"});
    });
  });
  return any;
}

}  // namespace

std::variant<Scan, ApiError> scan_body(const std::string& body, const Route& route, const ScanContext& context) {
  Scan scan;
  Request& request = scan.request;
  request.api = route.api;
  request.has_prefill = route.kind != Route::Kind::query;
  request.needs_server = !route.takes_knowledge();
  request.generates = route.kind == Route::Kind::generation;
  request.prompt.is_partly_unseen = true;  // Unless it is JSON.

  const bool needs_json = route.kind == Route::Kind::generation;
  Problem problem;
  if (const auto boundary = needs_json ? std::nullopt : form_boundary(context.content_type)) {
    problem = scan_form(body, *boundary, request);
  } else if (needs_json || !body.empty()) {
    problem = scan_json(body, route, context, scan);
    // curl calls JSON a form unless it is told otherwise, so only the body itself shows that it is a file.
    const bool may_be_file = !needs_json && !scan.is_json && !trim(body).starts_with('{') &&
                             ascii_lower(context.content_type).find("json") == std::string::npos;
    if (may_be_file) problem.reset();
  }
  if (problem) return *std::move(problem);
  if (scan.is_json) return scan;
  if (body.empty() && context.model_in_query) request.model = first_bytes(*context.model_in_query, kMaxNameBytes);
  scan.response_id = route.id;
  resolve_names(context, scan);
  return scan;
}

// Where Chat and Messages look alike, they are also hashed alike.
Api guess_api(const std::string& body) {
  const JsonBody json(body);
  if (json.error()) return Api::chat;
  const JsonValue root = json.root();
  if (is_given(root["messages"])) {
    const bool is_anthropic = is_given(root["system"]) || is_given(root["tools"].at(0)["input_schema"]) ||
                              is_given(root["thinking"]) || is_given(root["output_config"]) ||
                              has_anthropic_blocks(root["messages"]);
    return is_anthropic ? Api::messages : Api::chat;
  }
  if (is_given(root["input"])) return Api::responses;
  if (is_given(root["text"]) || is_given(root["input_ids"])) return Api::generate;
  return is_given(root["prompt"]) ? Api::completions : Api::chat;
}

void show_headers(Request& request, const http::Headers& headers, std::span<const std::string> session_headers) {
  for (const std::string& name : session_headers) {
    const std::string_view session = headers.find(name).value_or("");
    if (session.empty()) continue;
    request.session = session;
    break;
  }
  request.header = [&headers](std::string_view name) {
    return http::is_credential(name) ? std::nullopt : headers.find(name);
  };
}

}  // namespace kvroute
