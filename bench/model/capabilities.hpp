#pragma once

#include <string>

namespace kvroute::bench {

// The capabilities of a simulated node, as JSON. An `incompatible` one stores its KV in another dtype.
inline std::string simulated_capabilities(bool incompatible) {
  return std::string(R"({"model":{"identifier":"simulated"},"kv_cache":{"dtype":")") +
         (incompatible ? "fp8" : "bfloat16") + "\"}}";
}

}  // namespace kvroute::bench
