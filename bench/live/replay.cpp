#include "bench/live/replay.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "bench/live/prompt_text.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"

namespace kvroute::bench {
namespace {

constexpr Duration kConnectTimeout = std::chrono::seconds(5);
constexpr std::size_t kMaxReplyBytes = 16 << 20;
// More than this at once means that the server has stopped answering; later requests count as failed.
constexpr std::size_t kMaxInFlight = 20'000;

void take_count(const Json& value, std::uint32_t& out) {
  if (value.is_number_unsigned()) out = value.get<std::uint32_t>();
}

class Player {
 public:
  Player(const Workload& workload, const ReplaySettings& settings)
      : workload_(workload), settings_(settings), model_(settings.model) {
    result_.samples.resize(workload.requests.size());
    http::add_bearer(key_header_, settings.api_key);
  }

  Replayed run() {
    loop_.spawn(play());
    loop_.run();
    if (!fatal_.empty()) throw std::runtime_error(fatal_);
    result_.workers = workers_.size();
    return std::move(result_);
  }

 private:
  io::Task<> play() {
    co_await find_model();
    start_ = io::now();
    for (std::size_t i = 0; i < workload_.requests.size() && fatal_.empty(); ++i) {
      result_.samples[i].arrival_s = (workload_.requests[i].at_s - workload_.requests.front().at_s) / settings_.load;
      co_await loop_.sleep_until(start_ + from_seconds(result_.samples[i].arrival_s));
      if (in_flight_ < kMaxInFlight) loop_.spawn(send(i));
    }
    while (in_flight_ != 0) co_await ended_.wait();
    loop_.stop();
  }

  io::Task<> find_model() {
    const http::Call call{.url = &settings_.urls.front(),
                          .method = "GET",
                          .target = "/v1/models",
                          .headers = key_header_,
                          .deadline = io::now() + kConnectTimeout};
    const http::Fetched reply = co_await client_.fetch(call, kMaxReplyBytes);
    const Json listing = try_parse_json(reply.body);
    const Json& models = member(listing, "data");
    if (reply.silent()) {
      fatal_ = fmt::format("{} {}", settings_.urls.front().text(), reply.problem());
    } else if (model_.empty() && models.is_array() && !models.empty() && member(models[0], "id").is_string()) {
      model_ = member(models[0], "id").get<std::string>();
    } else if (model_.empty()) {
      fatal_ = fmt::format("{} lists no model; name one with --model", settings_.urls.front().text());
    }
  }

  std::string body_for(const TraceRequest& request) const {
    std::string knowledge;
    for (const std::uint32_t document : request.documents)
      knowledge.append(knowledge.empty() ? "" : ",").append(json_string(document_id(document)));
    if (!knowledge.empty()) {
      knowledge = fmt::format(R"(,"knowledge_ids":[{}]{})", knowledge,
                              settings_.knowledge_as_text ? R"(,"Injection_type":"text")" : "");
    }
    return fmt::format(R"({{"model":{},"messages":[{{"role":"user","content":"{}"}}],"max_tokens":{},"temperature":0,)"
                       R"("stream":true,"stream_options":{{"include_usage":true}}{}}})",
                       json_string(model_), prompt_text(request, workload_.block_tokens), request.output_tokens,
                       knowledge);
  }

  io::Task<> send(std::size_t index) {
    ++in_flight_;
    const std::string error = co_await exchange(workload_.requests[index], result_.samples[index]);
    result_.samples[index].served = error.empty();
    if (result_.first_error.empty()) result_.first_error = error;
    if (settings_.progress) settings_.progress(++done_);
    --in_flight_;
    ended_.notify();
  }

  // Returns what went wrong, if anything.
  io::Task<std::string> exchange(const TraceRequest& request, Sample& sample) {
    std::string headers = key_header_ + std::string(http::kJsonContentType);
    if (request.session != 0) http::add_header(headers, "x-session-id", std::to_string(request.session));
    std::string buffer = body_for(request);
    const http::Call call{.url = &settings_.urls[mix(1, started_++) % settings_.urls.size()],
                          .target = "/v1/chat/completions",
                          .headers = headers,
                          .body = buffer,
                          .deadline = io::now() + from_seconds(settings_.timeout_s)};
    http::Client::Reply reply = co_await client_.send(call);
    if (reply.fault() != io::Fault::none) co_return fmt::format("the server {}", io::describe(reply.fault()));
    std::string().swap(buffer);

    http::Reader& reader = reply.reader();
    if (reader.head().status != 200) {
      sample.refused = reader.head().status == 429;
      co_await reader.read_all(buffer, kMaxReplyBytes);
      co_return fmt::format("status {}: {}", reader.head().status, printable(buffer));
    }
    if (const auto worker = reader.head().headers.find("x-kvroute-worker")) {
      sample.worker = workers_.try_emplace(std::string(*worker), workers_.size()).first->second;
    }
    sample.input_tokens = workload_.prompt_tokens(request);
    std::string error;
    while (!reader.done() && buffer.size() < kMaxReplyBytes) {
      const io::Fault fault = co_await reader.read_some(buffer);
      if (fault != io::Fault::none) co_return fmt::format("the server {} in mid-stream", io::describe(fault));
      const std::size_t whole = buffer.rfind('\n') + 1;
      for (const std::string_view line : split(std::string_view(buffer).substr(0, whole), '\n'))
        read_event(line, sample, error);
      buffer.erase(0, whole);
    }
    co_return sample.output_tokens == 0 && error.empty() ? "the reply was not a stream of events" : error;
  }

  void read_event(std::string_view line, Sample& sample, std::string& error) const {
    if (!line.starts_with("data:") || line.ends_with("[DONE]")) return;
    sample.finish_s = to_seconds(io::now() - start_);
    if (sample.output_tokens++ == 0) sample.first_token_s = sample.finish_s;
    if (line.find("\"usage\"") == std::string_view::npos && line.find("\"error\"") == std::string_view::npos) return;
    const Json event = try_parse_json(line.substr(5));
    if (!member(event, "error").is_null()) error = printable(line);
    const Json& usage = member(event, "usage");
    take_count(member(usage, "prompt_tokens"), sample.input_tokens);
    take_count(member(usage, "completion_tokens"), sample.output_tokens);
    if (const Json& cached = member(member(usage, "prompt_tokens_details"), "cached_tokens");
        cached.is_number_unsigned()) {
      sample.cached_tokens = std::min(cached.get<std::uint32_t>(), sample.input_tokens);
    }
  }

  const Workload& workload_;
  const ReplaySettings& settings_;
  std::string model_;
  std::string key_header_;
  io::Loop loop_;
  http::Client client_{loop_, kConnectTimeout};
  io::Signal ended_{loop_};
  Time start_;
  std::size_t in_flight_ = 0;
  std::size_t done_ = 0;
  std::map<std::string, std::uint32_t> workers_;
  std::uint64_t started_ = 0;
  std::string fatal_;
  Replayed result_;
};

}  // namespace

Replayed replay(const Workload& workload, const ReplaySettings& settings) {
  io::raise_file_limit();
  return Player(workload, settings).run();
}

}  // namespace kvroute::bench
