#include "tests/fuzz/targets.hpp"

#include <cassert>
#include <nlohmann/json.hpp>

#include "bench/workload/trace_file.hpp"
#include "engine/base/input_error.hpp"
#include "engine/config/capability_file.hpp"
#include "engine/config/config.hpp"
#include "engine/config/document.hpp"
#include "engine/data_plane/stream_opening.hpp"
#include "engine/data_plane/usage_reader.hpp"
#include "engine/request/plain_request.hpp"
#include "engine/request/rewrite.hpp"
#include "fingerprint/validation.hpp"

namespace kvroute::fuzz {
namespace {

// What is accepted is still accepted with knowledge spliced in, and has lost the router's fields.
void request(const std::string& body) {
  for (const Endpoint endpoint : {Endpoint::chat, Endpoint::completions, Endpoint::responses}) {
    const std::variant<Scan, ApiError> scanned = scan_body(body, endpoint, 16);
    const auto* scan = std::get_if<Scan>(&scanned);
    if (scan == nullptr) continue;
    read_plain_request(body);
    const auto rewritten = rewrite_body(body, *scan, endpoint, scan->prompt_is_text ? "a \"text\"" : "", 1 << 24);
    assert(rewritten && std::get<Scan>(scan_body(*rewritten, endpoint)).router_members.empty());
  }
}

// Where a stream is cut makes no difference. Usage is looked for in its last 2 KiB.
void stream(std::string_view bytes) {
  StreamOpening opening, cut_opening;
  UsageReader usage, cut_usage;
  usage.take(bytes);
  const std::size_t step = bytes.empty() ? 1 : 1 + static_cast<unsigned char>(bytes.front()) % 7;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    cut_opening.take(bytes.substr(at, step));
    cut_usage.take(bytes.substr(at, step));
  }
  assert(opening.take(bytes) == cut_opening.take(""));
  assert(usage.at_end_of_events() == cut_usage.at_end_of_events());
  assert(usage.usage().prompt_tokens == cut_usage.usage().prompt_tokens || bytes.size() > 2048);
}

void capabilities(const std::string& text) {
  const CapabilitiesPtr read = checked_capabilities(parse_document(text, "", RepeatedKeys::last_wins), "");
  Validator validator;
  const CapabilitiesPtr again = Capabilities::read(read->spelled_out(), validator);
  assert(again && again->fingerprint() == read->fingerprint());
}

void config(const std::string& text) {
  // A config can name files, and a made-up path must not lead out of a folder that does not exist.
  const Json document = parse_document(text, "", RepeatedKeys::refuse);
  const std::string flat = to_text(document);
  if (flat.find("\"/") != std::string::npos || flat.find("..") != std::string::npos) return;
  const Config read = config_from(document, "no such folder/config", {});
  assert(read.pool_for("").spec.workers_of.empty() && !read.router_settings().pools.empty());
}

void trace(const std::string& text) {
  for (const bench::TraceRequest& each : bench::parse_trace(text, "", 512).requests)
    assert(each.at_s >= 0 && each.blocks.size() == (each.input_tokens + 511) / 512);
}

void url(const std::string& text) {
  const Url parsed = parse_url(text);
  assert(parsed.text().find_first_of("\r\n ") == std::string::npos);
  assert(parse_url(parsed.text()).authority() == parsed.authority());
}

}  // namespace

void run(std::string_view target, const std::string& input) {
  try {
    if (target == "request") return request(input);
    if (target == "stream") return stream(input);
    if (target == "capabilities") return capabilities(input);
    if (target == "config") return config(input);
    if (target == "trace") return trace(input);
    if (target == "url") return url(input);
  } catch (const InputError&) {
    return;
  } catch (const UrlError&) {
    return;
  }
  throw std::invalid_argument("there is no such fuzz target");
}

}  // namespace kvroute::fuzz
