#include "engine/config/document.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <sstream>
#include <utility>

#include <nlohmann/json.hpp>
#include <set>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

// Aliases can make a small YAML file stand for a huge document.
constexpr std::size_t kMaxYamlValues = 1'000'000;
constexpr std::size_t kMaxYamlBytes = 4 * kMaxDocumentBytes;

// Respells YAML as JSON, so that both formats go through one reader and mean the same.
class YamlToJson {
 public:
  std::string convert(const YAML::Node& root) {
    write(root, 0);
    return std::move(out_);
  }

 private:
  void write(const YAML::Node& node, std::size_t depth) {
    if (depth > kMaxJsonDepth || ++values_ > kMaxYamlValues || out_.size() > kMaxYamlBytes) {
      throw YAML::Exception(node.Mark(), "it is nested too deep, or its aliases expand too far");
    }
    if (node.IsMap()) {
      write_map(node, depth);
    } else if (node.IsSequence()) {
      out_ += '[';
      for (const YAML::Node& item : node) {
        if (!out_.ends_with('[')) out_ += ',';
        write(item, depth + 1);
      }
      out_ += ']';
    } else {
      out_ += node.IsScalar() ? scalar(node) : "null";
    }
  }

  void write_map(const YAML::Node& map, std::size_t depth) {
    out_ += '{';
    write_members(map, depth, {});
    out_ += '}';
  }

  // Returns the keys written. Those of a merge (<<: *defaults) give way to the map's own.
  std::set<std::string> write_members(const YAML::Node& map, std::size_t depth, std::set<std::string> taken) {
    if (!map.IsMap() || depth > kMaxJsonDepth || ++values_ > kMaxYamlValues) {
      throw YAML::Exception(map.Mark(), "<< needs a mapping that does not contain itself");
    }
    const std::set<std::string> overridden = taken;
    std::vector<YAML::Node> merged;
    for (const auto& entry : map) {
      if (!entry.first.IsScalar()) throw YAML::Exception(entry.first.Mark(), "a key must be text");
      const std::string& key = entry.first.Scalar();
      if (key == "<<" && entry.second.IsSequence()) {
        for (const YAML::Node& each : entry.second) merged.push_back(each);
      } else if (key == "<<") {
        merged.push_back(entry.second);
      } else if (!overridden.contains(key)) {
        taken.insert(key);
        out_.append(out_.ends_with('{') ? "" : ",").append(json_string(key)).append(":");
        write(entry.second, depth + 1);
      }
    }
    for (const YAML::Node& defaults : merged) taken = write_members(defaults, depth + 1, std::move(taken));
    return taken;
  }

  // By YAML 1.2: only a plain scalar can be a number or a flag, and "no" is text.
  static std::string scalar(const YAML::Node& node) {
    const std::string& text = node.Scalar();
    if (json_string(text).find("\xEF\xBF\xBD") != std::string::npos && text.find("\xEF\xBF\xBD") == std::string::npos) {
      throw YAML::Exception(node.Mark(), "this is not UTF-8; save the file as UTF-8");
    }
    if (node.Tag() != "?") return json_string(text);
    if (equals_ignoring_case(text, "true") || equals_ignoring_case(text, "false")) return ascii_lower(text);
    if (text.empty() || text.find_first_not_of("0123456789+-.eE") != std::string::npos) return json_string(text);
    if (!try_parse_json(text).is_discarded()) return text;
    // Forms that JSON lacks, such as .5 and +1. A leading zero stays text, as in a revision 0123.
    const std::optional<double> number = parse_number(text);
    if (!number || (text.starts_with('0') && text.find('.') == std::string::npos)) return json_string(text);
    return text.find_first_of(".eE") == std::string::npos ? fmt::format("{:.0f}", *number) : to_text(*number);
  }

  std::string out_;
  std::size_t values_ = 0;
};

Json from_json_text(const std::string& text, const std::string& name, RepeatedKeys repeated) {
  try {
    return parse_json(text, repeated);
  } catch (const JsonError& error) {
    if (error.offset == std::string::npos) throw InputError(fmt::format("{}: {}", name, error.what()));
    const std::string_view before = std::string_view(text).substr(0, error.offset);
    throw InputError(fmt::format("{}: line {}, column {}: invalid JSON: {}", name, std::ranges::count(before, '\n') + 1,
                                 before.size() - before.rfind('\n'), error.what()));
  }
}

// yaml-cpp takes a stray comma for an empty document, again and again, and never gets past it.
void refuse_endless(const std::string& text) {
  struct Progress final : YAML::EventHandler {
    void OnDocumentStart(const YAML::Mark& mark) override {
      if (mark.pos == std::exchange(last, mark.pos)) throw YAML::Exception(mark, "a stray character, such as a comma");
    }
    void OnDocumentEnd() override {}
    void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
    void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
    void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
    void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnMapEnd() override {}
    int last = -1;
  } progress;
  std::istringstream stream(text);
  for (YAML::Parser parser(stream); parser.HandleNextDocument(progress);) {
  }
}

Json from_yaml_text(std::string text, const std::string& name, RepeatedKeys repeated) {
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    refuse_endless(text);
    const std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::vector<std::string> filled;
    for (const YAML::Node& document : documents) {
      if (document.IsNull()) continue;
      if (!filled.empty()) throw YAML::Exception(document.Mark(), "a second document; keep one to a file");
      filled.push_back(YamlToJson().convert(document));
    }
    return filled.empty() ? Json() : from_json_text(filled.front(), name, repeated);
  } catch (const YAML::Exception& error) {
    const bool has_tab = text.find("\n\t") != std::string::npos;
    throw InputError(fmt::format("{}: line {}, column {}: invalid YAML: {}{}", name, error.mark.line + 1,
                                 error.mark.column + 1, printable(error.msg),
                                 has_tab ? " (indent with spaces, not tabs)" : ""));
  }
}

}  // namespace

Json parse_document(const std::string& text, const std::string& name, RepeatedKeys repeated) {
  const std::string_view content = trim(text);
  if (content.empty()) return nullptr;
  const std::string lowered = ascii_lower(name);
  const bool is_json = lowered.ends_with(".json") || (!lowered.ends_with(".yaml") && !lowered.ends_with(".yml") &&
                                                      (content.starts_with('{') || content.starts_with('[')));
  return is_json ? from_json_text(text, name, repeated) : from_yaml_text(text, name, repeated);
}

Json read_document(const std::string& path, RepeatedKeys repeated) {
  return parse_document(read_text_file(path, kMaxDocumentBytes), file_label(path), repeated);
}

}  // namespace kvroute
