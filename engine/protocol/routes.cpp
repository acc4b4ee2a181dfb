#include "engine/protocol/routes.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "engine/http/message.hpp"

namespace kvroute {
namespace {

using enum Route::Kind;

enum Trait : unsigned {
  has_ids = 1,       // The paths below it name one of its things.
  stays_closed = 2,  // The worker would run requests that the router never sees, with no limit, salt or list of models.
  token_level = 4,
};

struct Entry {
  std::string_view path;
  Route::Kind kind;
  Ownership ownership;
  Api api = Api::other;
  unsigned traits = 0;
};

// All else under /v1/ is inference of no known dialect. Outside /v1/ engines have their administration, so there only
// what is listed passes.
constexpr auto kRoutes = std::to_array<Entry>({
    {"/v1/chat/completions", generation, Ownership::prompt, Api::chat},
    {"/v1/completions", generation, Ownership::prompt, Api::completions},
    {"/v1/responses", generation, Ownership::prompt, Api::responses},
    {"/v1/messages", generation, Ownership::prompt, Api::messages},
    {"/generate", generation, Ownership::prompt, Api::generate, token_level},
    {"/v1/chat/completions/batch", inference, Ownership::prompt, Api::chat},
    {"/v1/responses/compact", inference, Ownership::prompt, Api::responses},
    {"/chat/completions", inference, Ownership::prompt, Api::chat},
    {"/completion", inference, Ownership::prompt, Api::completions},
    {"/completions", inference, Ownership::prompt, Api::completions},
    {"/infill", inference, Ownership::prompt},
    {"/invocations", inference, Ownership::prompt},
    {"/inference/v1/generate", inference, Ownership::prompt, Api::other, token_level},
    {"/v1/embeddings", inference, Ownership::input},
    {"/embedding", inference, Ownership::input},
    {"/embeddings", inference, Ownership::input},
    {"/encode", inference, Ownership::input},
    {"/pooling", inference, Ownership::input},
    {"/v1/classify", inference, Ownership::input},
    {"/classify", inference, Ownership::input},
    {"/v1/score", inference, Ownership::input},
    {"/score", inference, Ownership::input},
    {"/v1/rerank", inference, Ownership::input},
    {"/v1/reranking", inference, Ownership::input},
    {"/rerank", inference, Ownership::input},
    {"/v2/rerank", inference, Ownership::input},
    {"/v2/embed", inference, Ownership::input},
    {"/v1/audio/transcriptions", inference, Ownership::input},
    {"/v1/audio/translations", inference, Ownership::input},
    {"/v1/audio/speech", inference, Ownership::input},
    {"/v1/messages/count_tokens", query, Ownership::none, Api::messages},
    {"/v1/messages/render", query, Ownership::none, Api::messages},
    {"/v1/responses/input_tokens", query, Ownership::none, Api::responses},
    {"/v1/responses/render", query, Ownership::none, Api::responses},
    {"/responses/input_tokens", query, Ownership::none, Api::responses},
    {"/v1/chat/completions/input_tokens", query, Ownership::none},
    {"/chat/completions/input_tokens", query, Ownership::none},
    {"/v1/chat/completions/render", query, Ownership::none},
    {"/v1/chat/completions/derender", query, Ownership::none},
    {"/v1/completions/render", query, Ownership::none},
    {"/v1/completions/derender", query, Ownership::none},
    {"/v1/tokenize", query, Ownership::none},
    {"/v1/detokenize", query, Ownership::none},
    {"/tokenize", query, Ownership::none},
    {"/detokenize", query, Ownership::none},
    {"/apply-template", query, Ownership::none},
    {"/v1/responses", query, Ownership::response, Api::responses, has_ids},
    {"/v1/images/generations", inference, Ownership::object},
    {"/v1/images/edits", inference, Ownership::object},
    {"/v1/images", query, Ownership::object, Api::other, has_ids},
    {"/v1/videos", inference, Ownership::object, Api::other, has_ids},
    {"/v1/meshes", inference, Ownership::object, Api::other, has_ids},
    {"/v1/files", query, Ownership::object, Api::other, has_ids},
    {"/v1/conversations", query, Ownership::object, Api::other, has_ids | stays_closed},
    {"/v1/batches", query, Ownership::object, Api::other, has_ids | stays_closed},
    {"/v1/stream", query, Ownership::stream, Api::other, has_ids},
    {"/v1/streams/lookup", query, Ownership::stream},
});

// Once the operator has opened them. Each is about a request or a session that any server may have, or about the whole
// fleet.
constexpr auto kRoutesForAll = std::to_array<std::string_view>(
    {"/abort_request", "/abort_requests", "/inference/v1/abort_requests", "/open_session", "/close_session", "/pause",
     "/resume", "/pause_generation", "/continue_generation", "/flush_cache", "/reset_prefix_cache",
     "/update_weights_from_disk", "/update_weight_version"});

// These change what a worker serves, make it load KV behind the gate's back, or were meant for our control port.
bool is_administration(std::string_view path) {
  const std::string lower = ascii_lower(path);
  const std::string_view below_v1 = std::string_view(lower).substr(std::string_view("/v1/").size());
  const std::string_view first = below_v1.substr(0, below_v1.find('/'));
  return first.find("lora") != std::string_view::npos || lower.ends_with("/load") || lower.ends_with("/unload") ||
         http::is_one_of(first, {"kv", "internal", "cluster", "compatibility", "explain", "instance", "kdn", "kdns",
                                 "pools", "proxy", "stats", "strategy", "topology", "workers"});
}

// A server that tidies such a path would end up somewhere else than we think.
bool is_untidy(std::string_view path) {
  const std::string closed = std::string(path) + "/";
  const auto has = [&](std::string_view piece) { return closed.find(piece) != std::string::npos; };
  return has("//") || has("/./") || has("/../") ||
         std::ranges::any_of(path, [](unsigned char c) { return c < ' ' || c == '\\' || c == '#' || c == '%'; });
}

bool covers_path(std::string_view route, std::string_view path) {
  return route == path || (route.ends_with("/*") && path.starts_with(route.substr(0, route.size() - 1)));
}

bool is_below(std::string_view path, const Entry& entry) {
  return (entry.traits & has_ids) != 0 && path.starts_with(entry.path) &&
         path.substr(entry.path.size()).starts_with('/');
}

Route route_of(const Entry& entry, std::string_view path, bool is_opened) {
  const std::string_view rest = path.substr(std::min(entry.path.size() + 1, path.size()));
  // A stream's name may end in a model's, which may hold slashes.
  const std::string_view id = entry.ownership == Ownership::stream ? rest : rest.substr(0, rest.find('/'));
  return {entry.kind,
          entry.api,
          std::string(id),
          entry.ownership,
          (entry.traits & stays_closed) != 0 && !is_opened,
          (entry.traits & token_level) != 0};
}

Route route_at(std::string_view path, std::span<const std::string> extra) {
  constexpr std::string_view kModels = "/v1/models/";
  const bool is_opened =
      std::ranges::any_of(extra, [path](const std::string& route) { return covers_path(route, path); });
  const auto* known = std::ranges::find(kRoutes, path, &Entry::path);
  if (known != kRoutes.end()) return route_of(*known, path, is_opened);
  if (path == "/health") return {health, Api::other};
  if (path == "/v1/models") return {models, Api::other};
  // A model's id may hold slashes, and may begin with one.
  if (path.starts_with(kModels)) return {models, Api::other, std::string(path.substr(kModels.size()))};
  if (is_untidy(path)) return {unknown, Api::other};
  const bool may_pass = is_opened || (path.starts_with("/v1/") && !is_administration(path));
  if (!may_pass) return {unknown, Api::other};
  known = std::ranges::find_if(kRoutes, [path](const Entry& entry) { return is_below(path, entry); });
  if (known != kRoutes.end()) return route_of(*known, path, is_opened);
  if (is_opened && std::ranges::count(kRoutesForAll, path) != 0)
    return {.kind = query, .api = Api::other, .ownership = Ownership::opened, .is_for_all = true};
  if (is_opened) return {inference, Api::other, "", Ownership::opened};
  return {inference, path.starts_with("/v1/messages/") ? Api::messages : Api::other, "", Ownership::unstated, true};
}

}  // namespace

std::string_view path_of(Api api) { return std::ranges::find(kRoutes, api, &Entry::api)->path; }

// Only a server's stock answers count, since a client must not be able to provoke one.
bool says_no_route(std::string_view body, Api api) {
  const Json json = try_parse_json(body);
  const std::string message =
      ascii_lower(trim(json.is_object() ? text_at(json, "detail") + text_at(json, "message") + text_at(json, "error") +
                                              text_at(member(json, "error"), "message")
                                        : std::string(body)));
  const auto has = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  return trim(body).empty() ||
         http::is_one_of(message, {"not found", "file not found", "404 page not found", "404: not found",
                                   "method not allowed", "not implemented"}) ||
         (message.starts_with("the model does not support") && message.ends_with(" api")) ||
         (!json.is_object() && message.starts_with('<')) || (has(path_of(api)) && !has("model") && !has("adapter"));
}

Route find_route(std::string_view method, std::string_view path, std::span<const std::string> extra) {
  // Engines match the decoded path, so we must too.
  const bool has_escapes = path.find('%') != std::string_view::npos;
  const std::string decoded = has_escapes ? percent_decoded(path) : "";
  if (has_escapes) path = decoded;
  Route route = route_at(path, extra);
  if (route.kind == unknown) return route;
  const bool reads = method == "GET" || method == "HEAD";
  if (method == "OPTIONS" && route.kind != health && !is_untidy(path))
    return {query, route.api, "", Ownership::none, route.is_closed};
  if (!route.goes_to_worker()) return reads ? route : Route{needs_get, route.api};
  if (route.kind == generation && reads) return {needs_post, route.api};
  if (method != "POST" && method != "PUT") route.kind = query;
  return route;
}

}  // namespace kvroute
