#include "engine/protocol/routes.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/url.hpp"
#include "engine/http/message.hpp"

namespace kvroute {
namespace {

using enum Route::Kind;

struct Entry {
  std::string_view path;
  Route::Kind kind;
  Api api = Api::other;
};

// All else under /v1/ is inference of no known dialect. Outside /v1/ engines have their administration, so there only
// what is listed passes.
constexpr auto kRoutes = std::to_array<Entry>({
    {"/v1/chat/completions", generation, Api::chat},
    {"/v1/completions", generation, Api::completions},
    {"/v1/responses", generation, Api::responses},
    {"/v1/messages", generation, Api::messages},
    {"/generate", generation, Api::generate},
    {"/v1/chat/completions/batch", inference, Api::chat},
    {"/v1/responses/compact", inference, Api::responses},
    {"/chat/completions", inference, Api::chat},
    {"/completion", inference, Api::completions},
    {"/completions", inference, Api::completions},
    {"/infill", inference},
    {"/embedding", inference},
    {"/embeddings", inference},
    {"/encode", inference},
    {"/pooling", inference},
    {"/classify", inference},
    {"/score", inference},
    {"/rerank", inference},
    {"/v2/rerank", inference},
    {"/v2/embed", inference},
    {"/invocations", inference},
    {"/inference/v1/generate", inference},
    {"/v1/messages/count_tokens", query, Api::messages},
    {"/v1/messages/render", query, Api::messages},
    {"/v1/responses/input_tokens", query, Api::responses},
    {"/v1/responses/render", query, Api::responses},
    {"/v1/chat/completions/render", query},
    {"/v1/chat/completions/derender", query},
    {"/v1/completions/render", query},
    {"/v1/completions/derender", query},
    {"/v1/tokenize", query},
    {"/v1/detokenize", query},
    {"/tokenize", query},
    {"/detokenize", query},
    {"/apply-template", query},
});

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

Route route_at(std::string_view path, std::span<const std::string> extra) {
  constexpr std::string_view kModels = "/v1/models/", kResponses = "/v1/responses/";
  if (const auto* known = std::ranges::find(kRoutes, path, &Entry::path); known != kRoutes.end())
    return {known->kind, known->api};
  if (path == "/health") return {health, Api::other};
  if (path == "/v1/models") return {models, Api::other};
  // A model's id may hold slashes, and may begin with one.
  if (path.starts_with(kModels)) return {models, Api::other, std::string(path.substr(kModels.size()))};
  if (is_untidy(path)) return {unknown, Api::other};
  if (std::ranges::any_of(extra, [path](const std::string& route) { return covers_path(route, path); }))
    return {inference, Api::other};
  if (!path.starts_with("/v1/") || is_administration(path)) return {unknown, Api::other};
  if (path.starts_with(kResponses)) {
    const std::string_view rest = path.substr(kResponses.size());
    return {query, Api::responses, std::string(rest.substr(0, rest.find('/')))};
  }
  return {inference, path.starts_with("/v1/messages/") ? Api::messages : Api::other};
}

}  // namespace

Route find_route(std::string_view method, std::string_view path, std::span<const std::string> extra) {
  // Engines match the decoded path, so we must too.
  const bool has_escapes = path.find('%') != std::string_view::npos;
  const std::string decoded = has_escapes ? percent_decoded(path) : "";
  if (has_escapes) path = decoded;
  Route route = route_at(path, extra);
  if (route.kind == unknown) return route;
  const bool reads = method == "GET" || method == "HEAD";
  if (method == "OPTIONS" && route.kind != health && !is_untidy(path)) return {query, route.api};
  if (!route.goes_to_worker()) return reads ? route : Route{needs_get, route.api};
  if (route.kind == generation && reads) return {needs_post, route.api};
  if (method != "POST" && method != "PUT") route.kind = query;
  return route;
}

}  // namespace kvroute
