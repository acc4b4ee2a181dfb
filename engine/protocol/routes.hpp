#pragma once

#include <span>
#include <string>
#include <string_view>

#include "registry/estimates/usage.hpp"

namespace kvroute {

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
  std::string id;  // Of the model or the stored response that the path names.

  bool goes_to_worker() const { return kind <= Kind::query; }
  // Only these can have knowledge put in front of their prompts, and only these does a CacheRoute Proxy have.
  bool takes_knowledge() const { return kind == Kind::generation && (api == Api::chat || api == Api::completions); }
};

// `extra` are the operator's own routes.
Route find_route(std::string_view method, std::string_view path, std::span<const std::string> extra);

}  // namespace kvroute
