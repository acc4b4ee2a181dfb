#include "body.hpp"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "base/hash.hpp"
#include "base/random_hex.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kSerial = "@@@@@@@@@@@@@@@@";
constexpr std::size_t kTools = 20;

// Prose as it stands in JSON: an escape or a character beyond ASCII about once a line.
std::string prose(std::size_t bytes, bool ascii) {
  constexpr std::array kWords = {"the ",   "router ", "sends ",  "each ",     "request ",    "where ",
                                 "its ",   "cache ",  "is, ",    "and ",      "never ",      "reuses ",
                                 "one ",   "that ",   "a ",      "worker ",   "cannot ",     "read. ",
                                 "Every ", "block ",  "counts ", "twice.\\n", "\\\"so\\\" ", "café "};
  std::string text;
  for (std::uint64_t i = 0; text.size() + 16 < bytes; ++i) {
    const std::size_t word = mix(bytes, i) % kWords.size();
    text += ascii && word == kWords.size() - 1 ? "caf\\u00e9 " : kWords.at(word);
  }
  text.resize(bytes, ' ');
  return text;
}

// A file as an agent's tool shows it: numbered lines, and so two or more escapes in each.
std::string source_code(std::size_t bytes) {
  constexpr std::array kLines = {R"(def handle(self, request, timeout=None):)",
                                 R"(    if request.path == \"/health\":)",
                                 R"(        return Response(status=200, body=\"ok\\n\"))",
                                 R"()",
                                 R"(    workers = [each for each in self.workers if each.is_healthy()])",
                                 R"(    # The fewest in flight wins — ties take turns.)",
                                 R"(    return min(workers, key=load))"};
  std::string text;
  for (std::uint64_t line = 1; text.size() + 90 < bytes; ++line)
    text += fmt::format(R"({:6}\t{}\n)", line, kLines.at(mix(bytes, line) % kLines.size()));
  text.resize(bytes, ' ');
  return text;
}

std::string chat(const Load& load) {
  std::string text = fmt::format(R"({{"model":"m","stream":{},"max_tokens":200,"messages":[)"
                                 R"({{"role":"system","content":"{}"}},{{"role":"user","content":"{})",
                                 load.chunks != 0, prose(load.bytes / 10, load.ascii), kSerial);
  for (std::size_t left = load.turns; left != 0; --left) {
    text += prose((load.bytes - std::min(load.bytes, text.size() + 4)) / left, load.ascii);
    text += left == 1 ? R"("}]})" : R"("},{"role":"user","content":")";
  }
  return text;
}

// How one API spells an agent's request, as format strings.
struct AgentShape {
  std::string_view tool;   // Its number, its description and its schema.
  std::string_view start;  // The tools, the system prompt and the task.
  std::string_view turn;   // Its number, the assistant's words and the tool's result.
};

constexpr AgentShape kChatShape{
    R"({{"type":"function","function":{{"name":"tool_{}","description":"{}","parameters":{}}}}})",
    R"("max_tokens":200,"tools":[{}],"messages":[{{"role":"system","content":"{}"}},{{"role":"user","content":"{}"}})",
    R"(,{{"role":"assistant","content":"{1}","tool_calls":[{{"id":"call_{0:024}","type":"function","function":)"
    R"({{"name":"tool_1","arguments":"{{\"path\":\"/src/file_{0}.py\",\"limit\":200}}"}}}}]}},)"
    R"({{"role":"tool","tool_call_id":"call_{0:024}","content":"{2}"}})"};
constexpr AgentShape kResponsesShape{
    R"({{"type":"function","name":"tool_{}","description":"{}","parameters":{}}})",
    R"("store":false,"tools":[{}],"instructions":"{}","input":[{{"role":"user","content":"{}"}})",
    R"(,{{"type":"message","role":"assistant","content":[{{"type":"output_text","text":"{1}"}}]}},)"
    R"({{"type":"function_call","call_id":"call_{0:024}","name":"tool_1",)"
    R"("arguments":"{{\"path\":\"/src/file_{0}.py\",\"limit\":200}}"}},)"
    R"({{"type":"function_call_output","call_id":"call_{0:024}","output":"{2}"}})"};
constexpr AgentShape kMessagesShape{
    R"({{"name":"tool_{}","description":"{}","input_schema":{}}})",
    R"("max_tokens":200,"tools":[{}],"system":[{{"type":"text","text":"{}","cache_control":{{"type":"ephemeral"}}}}],)"
    R"("messages":[{{"role":"user","content":"{}"}})",
    R"(,{{"role":"assistant","content":[{{"type":"text","text":"{1}"}},{{"type":"tool_use","id":"toolu_{0:024}",)"
    R"("name":"tool_1","input":{{"path":"/src/file_{0}.py","limit":200}}}}]}},)"
    R"({{"role":"user","content":[{{"type":"tool_result","tool_use_id":"toolu_{0:024}","content":"{2}"}}]}})"};

std::string agent_request(const Load& load) {
  const AgentShape& shape =
      load.agent == "chat" ? kChatShape : (load.agent == "messages" ? kMessagesShape : kResponsesShape);
  const std::string schema = fmt::format(
      R"({{"type":"object","properties":{{"path":{{"type":"string","description":"{0}"}},"limit":{{"type":"number",)"
      R"("description":"{0}"}},"all":{{"type":"boolean","description":"{0}"}}}},"required":["path"]}})",
      prose(80, load.ascii));
  std::vector<std::string> tools;
  while (tools.size() < kTools)
    tools.push_back(
        fmt::format(fmt::runtime(shape.tool), tools.size(), prose(load.bytes / 20 / kTools, load.ascii), schema));
  std::string text = fmt::format(R"({{"model":"m","stream":{},)", load.chunks != 0);
  text += fmt::format(fmt::runtime(shape.start), fmt::join(tools, ","), prose(load.bytes / 40, load.ascii), kSerial);
  for (std::size_t left = load.turns; left != 0; --left) {
    const std::size_t share = (load.bytes - std::min(load.bytes, text.size())) / left;
    text += fmt::format(fmt::runtime(shape.turn), left, prose(200, load.ascii),
                        source_code(share - std::min<std::size_t>(share, 480)));
  }
  return text + "]}";
}

}  // namespace

Body::Body(const Load& load)
    : text_(load.agent.empty() ? chat(load) : agent_request(load)), serial_at_(text_.find(kSerial)) {}

std::string_view Body::fresh() { return text_.replace(serial_at_, kSerial.size(), random_hex(kSerial.size())); }

std::string_view path_of(const Load& load) {
  if (load.agent == "messages") return "/v1/messages";
  return load.agent == "responses" ? "/v1/responses" : "/v1/chat/completions";
}

}  // namespace kvroute::bench
