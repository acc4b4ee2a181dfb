#pragma once

#include <span>
#include <string>
#include <string_view>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// How what a route leaves on a worker is kept to its tenant. docs/tenants.md has the rule of each route.
enum class Ownership {
  unstated,  // Nothing is known of the route, so it is closed to tenants with keys.
  opened,    // Likewise, but the operator has opened it. It gets a salt.
  none,      // It leaves nothing but media.
  prompt,    // It writes a reply. It gets a salt, or a marker where the engine has no salt.
  input,     // A marker would change its result, so it gets only a salt.
  response,  // It is about a stored response.
  object,    // It makes, lists or is about files or jobs, whose owners the router remembers.
  stream,    // It is about streams that llama.cpp keeps under the names that clients give them.
};

// What a method and a path of the data port mean.
struct Route {
  enum class Kind {
    generation,  // One of the five APIs, at its own path. It takes a JSON body.
    inference,   // Anything else that makes an engine compute.
    query,       // It counts tokens, or is about something stored, and so needs no prefill.
    models,      // Answered by the router, as are all below.
    health,
    needs_get,
    needs_post,
    unknown,
  };

  Kind kind = Kind::generation;
  Api api = Api::chat;
  std::string id;  // Of the model, or of the stored response, object or stream, that the path names.
  Ownership ownership = Ownership::prompt;
  bool is_closed = false;       // To tenants with keys.
  bool is_token_level = false;  // Trainers call it, and want what an aborted request has written.
  bool is_for_all = false;      // Every server gets it.

  bool goes_to_worker() const { return kind <= Kind::query; }
  bool writes_tokens() const { return kind != Kind::query && ownership == Ownership::prompt; }
  // Its streams have usage only if they ask for it.
  bool takes_stream_options() const {
    return writes_tokens() && (api == Api::chat || api == Api::completions || api == Api::other);
  }
  // Only these can have knowledge put in front of their prompts, and only these does a CacheRoute Proxy have.
  bool takes_knowledge() const { return kind == Kind::generation && (api == Api::chat || api == Api::completions); }
};

// Of the API's own route.
std::string_view path_of(Api api);
// Whether an answer of 404, 405 or 501 says that the server has no such route, as opposed to no such model or object.
bool says_no_route(std::string_view body, Api api);

// `extra` are the operator's own routes.
Route find_route(std::string_view method, std::string_view path, std::span<const std::string> extra);

}  // namespace kvroute
