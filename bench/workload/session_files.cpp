#include "bench/workload/session_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/workload/recorded_sessions.hpp"
#include "bench/workload/trace_fields.hpp"

namespace kvroute::bench {
namespace {

// A session ends before its first request that is longer, with its reply.
constexpr double kContextTokens = 262'144;
constexpr double kMaxPauseS = 1e9;

std::vector<std::uint64_t> ids_of(dom::object request, std::size_t most) {
  std::vector<std::uint64_t> ids;
  const bool is_packed = has_field(request, "hash_runs");
  for (const dom::element each : list(request, is_packed ? "hash_runs" : "hash_ids")) {
    dom::element first = each;
    std::uint64_t count = 1;
    const bool is_run =
        !is_packed || (each.at(0).get(first) == simdjson::SUCCESS && each.at(1).get(count) == simdjson::SUCCESS);
    const std::optional<std::uint64_t> id = is_run ? id_of(first) : std::nullopt;
    if (!id)
      throw InputError(is_packed ? "hash_runs must be pairs of a first id and a count"
                                 : "hash_ids must be integers or strings");
    if (count > most - ids.size()) throw InputError("it has more ids than its length in blocks of block_size tokens");
    for (std::uint64_t i = 0; i < count; ++i) ids.push_back(*id + i);
  }
  return ids;
}

// Reads the sessions of Claude Code as kv-cache-tester publishes them, and their packed form.
class ScriptReader {
 public:
  ScriptReader(Workload& workload, bool with_subagents) : workload_(workload), with_subagents_(with_subagents) {}

  void read_session(dom::object session) {
    id_tokens_ = has_field(session, "block_size")
                     ? static_cast<std::uint32_t>(number(session, "block_size", kBlockTokens, true))
                     : 64;
    if (id_tokens_ == 0 || kBlockTokens % id_tokens_ != 0)
      throw InputError(fmt::format("block_size must divide {}", kBlockTokens));
    read_script(session, false);
  }

 private:
  // Returns whether it has added a script, which then comes last.
  // NOLINTNEXTLINE(misc-no-recursion): a sub-agent's own sub-agents are not read.
  bool read_script(dom::object session, bool is_subagents) {
    Script script{.is_subagents = is_subagents};
    Turn next;
    std::size_t position = 0;
    for (const dom::element entry : list(session, "requests")) {
      try {
        dom::object request;
        if (entry.get(request) != simdjson::SUCCESS) throw InputError("it must be an object");
        if (!equals_ignoring_case(text(request, "type"), "subagent")) {
          if (!read_turn(request, next)) break;
          script.turns.push_back(std::exchange(next, {}));
        } else if (with_subagents_ && !is_subagents && read_script(request, true)) {
          next.subagents.push_back(workload_.scripts.size() - 1);
          if (has_field(request, "duration_ms"))
            next.pause_s = std::min(next.pause_s, -number(request, "duration_ms", 1e12, false) / 1000);
        }
      } catch (const InputError& error) {
        throw InputError(fmt::format("requests[{}]: {}", position, error.what()));
      }
      ++position;
    }
    if (script.turns.empty()) return false;
    share_tools(script, has_field(session, "tool_tokens")
                            ? static_cast<std::uint32_t>(number(session, "tool_tokens", kMaxTokens, true))
                            : 0);
    workload_.scripts.push_back(std::move(script));
    return true;
  }

  // `turn` comes with the time of its sub-agents taken off its pause. False if the request is too long.
  bool read_turn(dom::object request, Turn& turn) const {
    const double input = number(request, "in", kMaxTokens, true),
                 output = number(request, "out", kMaxOutputTokens, true);
    if (input + output > kContextTokens) return false;
    turn.request = {.input_tokens = static_cast<std::uint32_t>(std::max(input, 1.0)),
                    .output_tokens = static_cast<std::uint32_t>(std::max(output, 1.0)),
                    .calls_tool = equals_ignoring_case(text(request, "stop"), "tool_use")};
    turn.pause_s = std::max(
        turn.pause_s + (has_field(request, "think_time") ? number(request, "think_time", kMaxPauseS, false) : 0), 0.0);
    std::uint64_t chain = 0;
    std::uint32_t tokens = 0;
    for (const std::uint64_t id : ids_of(request, turn.request.input_tokens / id_tokens_ + 1)) {
      chain = mix(chain, id);
      tokens += id_tokens_;
      if (tokens % kBlockTokens == 0 && tokens <= turn.request.input_tokens) turn.request.blocks.push_back(chain);
    }
    return true;
  }

  // Ids are local to a session. Sessions whose tools are equally long are taken to have the same tools.
  static void share_tools(Script& script, std::uint32_t tool_tokens) {
    std::vector<std::uint64_t> tools = script.turns.front().request.blocks;
    tools.resize(std::min<std::size_t>(tools.size(), tool_tokens / kBlockTokens));
    for (Turn& turn : script.turns) {
      std::vector<std::uint64_t>& blocks = turn.request.blocks;
      for (std::size_t& i = turn.shared_blocks; i < std::min(tools.size(), blocks.size()) && blocks[i] == tools[i]; ++i)
        blocks[i] = mix(mix(0, tool_tokens), i);
    }
  }

  Workload& workload_;
  bool with_subagents_;
  std::uint32_t id_tokens_ = 0;
};

std::vector<std::string> session_files_at(const std::string& path) {
  if (!std::filesystem::is_directory(path)) return {path};
  std::vector<std::string> files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(path)) {
    const std::string ending = ascii_lower(entry.path().extension().string());
    if ((ending == ".json" || ending == ".jsonl") && !entry.path().filename().string().starts_with('.'))
      files.push_back(entry.path());
  }
  if (files.empty()) throw InputError(path + ": it has no .json or .jsonl files");
  std::ranges::sort(files);
  return files;
}

}  // namespace

Workload read_sessions(const std::string& path, bool with_subagents, std::uint32_t recorded_block_tokens) {
  Workload workload{.name = file_label(path)};
  ScriptReader scripts(workload, with_subagents);
  RecordedSessions recorded(recorded_block_tokens);
  const auto read = [&](dom::object object) {
    has_field(object, "input_length") ? recorded.add(object) : scripts.read_session(object);
  };
  dom::parser parser;
  for (const std::string& file : session_files_at(path)) {
    const std::string content = read_text_file(file, kMaxTraceBytes);
    dom::object whole;
    const simdjson::error_code error = parser.parse(content).get(whole);
    const std::string_view start = trim(content);
    const bool has_lines = trim(start.substr(0, start.find_first_of("\r\n"))).ends_with('}') || start.empty();
    if (error != simdjson::SUCCESS && has_lines) {
      for_each_line(content, file_label(file), read);
      continue;
    }
    try {
      if (error != simdjson::SUCCESS)
        throw InputError(fmt::format("it is not a whole JSON object: {}", simdjson::error_message(error)));
      read(whole);
    } catch (const InputError& problem) {
      throw InputError(fmt::format("{}: {}", file_label(file), problem.what()));
    }
  }
  recorded.add_scripts_to(workload);
  if (std::ranges::all_of(workload.scripts, &Script::is_subagents))
    throw InputError(workload.name + ": it has no session with a request");
  return workload;
}

void shrink_sessions(Workload& workload, std::uint32_t factor) {
  if (workload.block_tokens % factor != 0)
    throw InputError(fmt::format("--shrink: it must divide the {} tokens of a block", workload.block_tokens));
  workload.block_tokens /= factor;
  for (Script& script : workload.scripts) {
    for (Turn& turn : script.turns) {
      for (std::uint32_t* tokens : {&turn.request.input_tokens, &turn.request.output_tokens})
        *tokens = std::max((*tokens + factor / 2) / factor, 1U);
    }
  }
}

}  // namespace kvroute::bench
