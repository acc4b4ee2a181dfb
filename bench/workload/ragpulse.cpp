#include "bench/workload/ragpulse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <unordered_map>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/workload/trace_fields.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kRagTraceFile = "0_trace.jsonl";
constexpr std::uint32_t kChunkBlockTokens = 16;  // Chunks are a few hundred tokens long.

struct ChunkKind {
  const char* list;
  const char* file;
  const char* id;
  bool is_document;
};
// In their order in a prompt.
constexpr std::array kChunkKinds = {ChunkKind{"passages_ids", "2_passages.jsonl", "passage_id", true},
                                    ChunkKind{"web_search", "5_web_search.jsonl", "web_search_id", true},
                                    ChunkKind{"sys_prompt", "1_sys_prompt.jsonl", "sys_prompt_id", false},
                                    ChunkKind{"history", "3_history.jsonl", "history_id", false},
                                    ChunkKind{"user_input", "4_user_input.jsonl", "user_input_id", false}};

class RagPulseReader {
 public:
  explicit RagPulseReader(const std::filesystem::path& folder) {
    for (const ChunkKind& kind : kChunkKinds) {
      const std::string file = folder / kind.file;
      for_each_line(read_text_file(file, kMaxTraceBytes), file, [&](dom::object line) {
        const std::uint64_t id = hash64(kind.id, static_cast<std::uint64_t>(number(line, kind.id, 1e15, true)));
        blocks_[id] = std::max(
            static_cast<std::uint32_t>(std::lround(number(line, "token_length", 1e6, true) / kChunkBlockTokens)), 1U);
      });
    }
  }

  void read(dom::object line) {
    TraceRequest request{.at_s = 1000 * number(line, "timestamp", 1e12, false),
                         .output_tokens = static_cast<std::uint32_t>(
                             std::max(number(line, "output_length", kMaxOutputTokens, true), 1.0))};
    if (const std::string_view session = text(line, "session_id"); !session.empty()) request.session = hash64(session);
    dom::object lists;
    if (field(line, "hash_ids").get(lists) != simdjson::SUCCESS)
      throw InputError("hash_ids must be an object of lists");
    for (const ChunkKind& kind : kChunkKinds) {
      if (!has_field(lists, kind.list)) continue;
      for (const dom::element each : list(lists, kind.list)) add_chunk(kind, each, request);
    }
    if (request.blocks.empty()) request.blocks.push_back(hash64("empty", workload.requests.size()));
    request.input_tokens = static_cast<std::uint32_t>(request.blocks.size()) * kChunkBlockTokens;
    workload.requests.push_back(std::move(request));
  }

  Workload workload{.block_tokens = kChunkBlockTokens};

 private:
  void add_chunk(const ChunkKind& kind, dom::element id, TraceRequest& request) {
    const auto chunk = blocks_.find(hash64(kind.id, id_of(id).value_or(UINT64_MAX)));
    if (chunk == blocks_.end())
      throw InputError(
          fmt::format("hash_ids.{} has {}, which {} lacks", kind.list, printable(simdjson::minify(id), 40), kind.file));
    if (!kind.is_document) {
      for (std::uint32_t i = 0; i < chunk->second; ++i)
        request.blocks.push_back(mix(request.blocks.empty() ? 0 : request.blocks.back(), chunk->first));
      return;
    }
    const auto [document, is_new] = documents_.try_emplace(chunk->first, workload.documents.size());
    if (is_new)
      workload.documents.push_back({chunk->second * kChunkBlockTokens, {Document::Stored::kv, Document::Stored::kv}});
    if (std::ranges::count(request.documents, document->second) == 0) request.documents.push_back(document->second);
  }

  std::unordered_map<std::uint64_t, std::uint32_t> blocks_, documents_;  // By chunk.
};

}  // namespace

bool is_ragpulse(const std::string& path) {
  return std::filesystem::is_directory(path) || std::filesystem::path(path).filename() == kRagTraceFile;
}

Workload read_ragpulse(const std::string& path) {
  const std::filesystem::path folder =
      std::filesystem::is_directory(path) ? path : std::filesystem::path(path).parent_path().string();
  const std::string file = folder / kRagTraceFile;
  if (!std::filesystem::exists(file))
    throw InputError(fmt::format("{}: a folder must be RAGPulse's, with a {}; agents' sessions go to --sessions", path,
                                 kRagTraceFile));
  RagPulseReader reader(folder);
  for_each_line(read_text_file(file, kMaxTraceBytes), file, [&](dom::object line) { reader.read(line); });
  if (reader.workload.requests.empty()) throw InputError(file + ": it has no requests");
  settle_times(reader.workload.requests);
  reader.workload.name = path;
  return std::move(reader.workload);
}

}  // namespace kvroute::bench
