#pragma once

#include <array>

#include "fingerprint/capabilities.hpp"

namespace kvroute {

inline constexpr std::array<std::string_view, 17> kComparedPaths = {"schema_version",
                                                                    "model.identifier",
                                                                    "model.revision",
                                                                    "tokenizer.identifier",
                                                                    "tokenizer.revision",
                                                                    "adapters",
                                                                    "kv_cache.layout",
                                                                    "kv_cache.schema_version",
                                                                    "kv_cache.dtype",
                                                                    "kv_cache.block_size",
                                                                    "kv_cache.layout_parameters",
                                                                    "parallelism.tensor_parallel_size",
                                                                    "parallelism.pipeline_parallel_size",
                                                                    "parallelism.data_parallel_size",
                                                                    "runtime.vllm_version",
                                                                    "runtime.lmcache_version",
                                                                    "runtime.supported_cache_features"};

// The value at one of those paths, or null.
const Json& value_at(const Json& document, std::string_view path);

enum class Compatibility { compatible, unknown, incompatible };
std::string_view name_of(Compatibility compatibility);

// A path at which two nodes are not known to agree.
struct Difference {
  enum class Kind { conflict, one_absent, both_absent };

  std::string_view path;
  Kind kind;
  const Json* left;  // Into the comparison's capabilities; a null value where absent.
  const Json* right;
};

// Incompatible with any conflict, else unknown with any gap.
Compatibility judge(const std::vector<Difference>& differences);

struct Comparison {
  CapabilitiesPtr left, right;  // Both null if either was.
  std::vector<Difference> differences;
  Compatibility status = Compatibility::unknown;

  // As CacheRoute writes it, which lists no path that is absent on both sides.
  Json json() const;
};

Comparison compare(const CapabilitiesPtr& left, const CapabilitiesPtr& right);

}  // namespace kvroute
