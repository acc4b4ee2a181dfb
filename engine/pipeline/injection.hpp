// What the flows share about putting knowledge into a request.
#pragma once

#include "base/text.hpp"
#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

inline std::size_t max_injected_bytes(const Config& config) { return 2 * config.limits.max_body_bytes; }

inline ApiError too_large_error(const Config& config) {
  return {413, "too_large", fmt::format("With its knowledge the body is over {} bytes.", max_injected_bytes(config)),
          "knowledge_ids"};
}

// Why a request that lacks `missing` of its ids is not served, if it is not.
inline std::optional<ApiError> missing_error(const Config& config, std::size_t missing, const std::string& failure) {
  if (missing == 0 || !config.knowledge.missing_is_error) return std::nullopt;
  if (!failure.empty()) return ApiError{502, "knowledge_unavailable", failure + "."};
  return ApiError{404, "knowledge_not_found", fmt::format("{} of the knowledge ids were not found.", missing),
                  "knowledge_ids"};
}

// `reuse` is "kv" or "text".
inline void report_knowledge(const Transaction& txn, ReplySink& sink, const KdnSpec* kdn, std::string_view reuse,
                             std::size_t missing) {
  if (kdn != nullptr) {
    sink.add_header("x-kvroute-kdn", kdn->id);
    sink.add_header("x-kvroute-reuse", reuse);
  }
  if (missing == 0) return;
  sink.add_header("x-kvroute-missing", std::to_string(missing));
  static log::Throttle lines;
  if (!lines.allows()) return;
  std::vector<std::string> ids;
  ids.reserve(txn.scan.request.knowledge.size());
  for (const KnowledgeId& id : txn.scan.request.knowledge) ids.push_back(printable(id.text, 64));
  log::warn("request {}: {} of its knowledge ids were not found, among {}", printable(txn.request_id), missing,
            listed(ids, 8));
}

}  // namespace kvroute
