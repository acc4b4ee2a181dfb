#include "bench/live/caller.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "bench/live/prompt_text.hpp"

namespace kvroute::bench {
namespace {

constexpr Duration kConnectTimeout = std::chrono::seconds(5);
constexpr std::size_t kMaxReplyBytes = 16 << 20;

void take_count(const Json& value, std::uint32_t& out) {
  if (value.is_number_unsigned()) out = value.get<std::uint32_t>();
}

}  // namespace

Caller::Caller(const Workload& workload, const ReplaySettings& settings, io::Loop& loop)
    : workload_(workload), settings_(settings), model_(settings.model), client_(loop, kConnectTimeout) {
  http::add_bearer(key_header_, settings.api_key);
}

io::Task<http::Fetched> Caller::get(std::string_view path) {
  const http::Call call{.url = &settings_.urls.front(),
                        .method = "GET",
                        .target = path,
                        .headers = key_header_,
                        .deadline = io::now() + kConnectTimeout};
  co_return co_await client_.fetch(call, kMaxReplyBytes);
}

io::Task<std::string> Caller::begin() {
  const Url& url = settings_.urls.front();
  const http::Fetched reply = co_await get("/v1/models");
  if (reply.silent()) co_return fmt::format("{} {}", url.text(), reply.problem());
  const Json listing = try_parse_json(reply.body);
  if (const Json& models = member(listing, "data"); model_.empty() && models.is_array() && !models.empty())
    model_ = text_at(models[0], "id");
  began_ = io::now();
  co_return model_.empty() ? fmt::format("{} lists no model; name one with --model", url.text()) : "";
}

std::string Caller::body_for(const TraceRequest& request) const {
  std::string knowledge;
  for (const std::uint32_t document : request.documents)
    knowledge.append(knowledge.empty() ? "" : ",").append(json_string(document_id(document)));
  if (!knowledge.empty()) {
    knowledge = fmt::format(R"(,"knowledge_ids":[{}]{})", knowledge,
                            settings_.knowledge_as_text ? R"(,"Injection_type":"text")" : "");
  }
  return fmt::format(
      R"({{"model":{},"messages":[{{"role":"user","content":"{}"}}],"max_tokens":{},"temperature":0{}{}{}}})",
      json_string(model_), prompt_text(request, workload_.block_tokens), request.output_tokens,
      settings_.streamed ? R"(,"stream":true,"stream_options":{"include_usage":true})" : "", knowledge,
      settings_.ignores_eos ? R"(,"ignore_eos":true)" : "");
}

io::Task<Caller::Failure> Caller::send(const TraceRequest& request, Sample& sample, io::Cancel& cancel) {
  std::string headers = key_header_ + std::string(http::kJsonContentType);
  if (request.session != 0 && settings_.names_session)
    http::add_header(headers, "x-session-id", std::to_string(request.session));
  if (request.calls_tool) http::add_header(headers, kToolCallHeader, "1");
  std::string body = body_for(request);
  const http::Call call{.url = &settings_.urls[mix(1, sent_++) % settings_.urls.size()],
                        .target = "/v1/chat/completions",
                        .headers = headers,
                        .body = body,
                        .deadline = io::now() + from_seconds(settings_.timeout_s),
                        .cancel = &cancel};
  http::Client::Reply reply = co_await client_.send(call);
  if (reply.fault() != io::Fault::none) co_return Failure{fmt::format("the server {}", io::describe(reply.fault()))};
  std::string().swap(body);
  const io::Cancel::Scope scope(&cancel, [&reply] { reply.close(io::Fault::cancelled); });
  sample.input_tokens = workload_.prompt_tokens(request);
  Failure failure = co_await read_reply(reply, sample);
  sample.served = failure.message.empty();
  co_return failure;
}

io::Task<Caller::Failure> Caller::read_reply(http::Inbound& reader, Sample& sample) {
  const http::Head& head = reader.head();
  Failure failure;
  std::string buffer;
  if (head.status != 200) {
    sample.refused = head.status == 429;
    failure.retry_after =
        from_seconds(std::clamp(parse_number(head.headers.find("retry-after").value_or("")).value_or(1), 0.0, 3600.0));
    co_await reader.read_all(buffer, kMaxReplyBytes);
    failure.message = fmt::format("status {}: {}", head.status, printable(buffer));
    co_return failure;
  }
  if (const auto worker = head.headers.find("x-kvroute-worker"))
    sample.worker = workers_.try_emplace(std::string(*worker), workers_.size()).first->second;
  bool has_ended = !settings_.streamed;
  while (!reader.done() && buffer.size() < kMaxReplyBytes) {
    const io::Fault fault = co_await reader.read_some(buffer);
    if (fault != io::Fault::none) co_return Failure{fmt::format("the server {} in mid-stream", io::describe(fault))};
    const std::size_t whole = settings_.streamed ? buffer.rfind('\n') + 1 : 0;
    for (const std::string_view line : split(std::string_view(buffer).substr(0, whole), '\n')) {
      has_ended = has_ended || line.ends_with("[DONE]");
      if (line.starts_with("data:") && !has_ended) read_event(line.substr(5), sample, failure);
    }
    buffer.erase(0, whole);
  }
  if (!settings_.streamed) {
    read_event(buffer, sample, failure);
    // All of its time counts as that of its tokens, up to what the goal allows them.
    sample.first_token_s =
        std::max(sample.arrival_s, sample.finish_s - 0.999 * Goal().token_s * (std::max(sample.output_tokens, 1U) - 1));
  }
  if (sample.output_tokens == 0 && failure.message.empty()) failure.message = "the reply was not a stream of events";
  if (!has_ended && failure.message.empty() && trim(buffer) != "data: [DONE]")
    failure.message = "the stream ended before its [DONE]";
  co_return failure;
}

void Caller::read_event(std::string_view data, Sample& sample, Failure& failure) const {
  if (sample.output_tokens != 0) sample.longest_gap_s = std::max(sample.longest_gap_s, now_s() - sample.finish_s);
  sample.finish_s = now_s();
  if (sample.output_tokens++ == 0) sample.first_token_s = sample.finish_s;
  if (data.find("\"usage\"") == std::string_view::npos && data.find("\"error\"") == std::string_view::npos) return;
  const Json event = try_parse_json(data);
  if (const Json& error = member(event, "error"); !error.is_null()) {
    failure.message = printable(data);
    sample.refused = text_at(error, "type") == "rate_limit_error";
  }
  const Json& usage = member(event, "usage");
  take_count(member(usage, "prompt_tokens"), sample.input_tokens);
  take_count(member(usage, "completion_tokens"), sample.output_tokens);
  if (const Json& cached = member(member(usage, "prompt_tokens_details"), "cached_tokens"); cached.is_number_unsigned())
    sample.cached_tokens = std::min(cached.get<std::uint32_t>(), sample.input_tokens);
}

}  // namespace kvroute::bench
