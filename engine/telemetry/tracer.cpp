#include "engine/telemetry/tracer.hpp"

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/routing/stats.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxQueued = 8192, kPerCall = 256;
constexpr Duration kInterval = 500ms, kTimeout = 5s;

bool is_id(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos &&
         text.find_first_not_of('0') != std::string_view::npos;
}

class Attributes {
 public:
  Attributes& text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : add(key, "stringValue", json_string(value));
  }
  Attributes& count(std::string_view key, std::uint64_t value) {
    return add(key, "intValue", fmt::format("\"{}\"", value));
  }

  std::string json;

 private:
  Attributes& add(std::string_view key, std::string_view type, std::string_view value) {
    json += fmt::format(R"({}{{"key":"{}","value":{{"{}":{}}}}})", json.empty() ? "" : ",", key, type, value);
    return *this;
  }
};

// OTLP's numbers.
enum class SpanKind { internal = 1, server, client };

struct Span {
  std::string name;
  SpanKind kind;
  Duration began, ended;  // From the request's arrival.
  Attributes attributes;
  bool has_failed = false;
};

class SpanWriter {
 public:
  SpanWriter(const RequestSummary& request, const TraceContext& trace, std::string& out)
      : request_(request), trace_(trace), out_(out) {}

  void write_all() {
    Span whole{request_.path, SpanKind::server, {}, request_.total};
    whole.has_failed = request_.fate == Fate::failed || request_.fate == Fate::cut;
    whole.attributes.text("url.path", request_.path)
        .count("http.response.status_code", request_.status)
        .text("error.type", request_.error)
        .text("gen_ai.request.model", request_.model)
        .text("gen_ai.response.model", request_.served_model)
        .count("gen_ai.usage.input_tokens", request_.used.prompt_tokens)
        .count("gen_ai.usage.output_tokens", request_.used.completion_tokens)
        .count("kvroute.cached_tokens", request_.hit_tokens())
        .text("kvroute.request_id", request_.id)
        .text("kvroute.tenant", request_.tenant);
    write(whole, trace_.span_id, trace_.parent_id);
    write_child({"parse", SpanKind::internal, {}, request_.parse});
    if (request_.enrich != Duration())
      write_child({"enrich", SpanKind::internal, request_.parse, request_.parse + request_.enrich});
    if (request_.attempts.empty() && request_.queue != Duration())
      write_child({"queue", SpanKind::internal, request_.total - request_.queue, request_.total});
    for (const AttemptSummary& attempt : request_.attempts) write_attempt(attempt);
  }

 private:
  void write_attempt(const AttemptSummary& attempt) {
    write_child({"queue", SpanKind::internal, attempt.queued_at, attempt.began});
    Span call{"attempt", SpanKind::client, attempt.began, attempt.ended, {}, attempt.outcome == Outcome::failed};
    call.attributes.text("kvroute.worker", attempt.worker->id)
        .text("kvroute.pool", attempt.pool)
        .text("kvroute.kv_source", attempt.source)
        .text("kvroute.outcome", kOutcomeNames.at(static_cast<std::size_t>(attempt.outcome) - 1))
        .text("error.type", attempt.error)
        .count("kvroute.predicted_cached_tokens", attempt.cached_tokens);
    const std::uint64_t id = mix(trace_.span_id, attempt.number);
    write(call, id, fmt::format("{:016x}", trace_.span_id));
    for (const auto& [name, ended] :
         {std::pair<const char*, std::optional<Duration>>("prefill leg", attempt.prefill_ended),
          std::pair(request_.is_streamed ? "first token" : "whole reply", attempt.first_token)}) {
      if (ended) write({name, SpanKind::internal, attempt.began, *ended}, hash64(name, id), fmt::format("{:016x}", id));
    }
  }

  void write_child(const Span& span) {
    write(span, mix(~trace_.span_id, ++children_), fmt::format("{:016x}", trace_.span_id));
  }

  void write(const Span& span, std::uint64_t id, std::string_view parent) {
    const auto unix_ns = [this](Duration after) { return (from_seconds(request_.arrived_unix_s) + after) / 1ns; };
    out_ += fmt::format(R"({}{{"traceId":"{}","spanId":"{:016x}","parentSpanId":"{}","name":{},"kind":{},)"
                        R"("startTimeUnixNano":"{}","endTimeUnixNano":"{}","attributes":[{}],"status":{{"code":{}}}}})",
                        out_.empty() ? "" : ",", trace_.trace_id, id, parent, json_string(span.name),
                        static_cast<int>(span.kind), unix_ns(span.began), unix_ns(span.ended), span.attributes.json,
                        span.has_failed ? 2 : 0);
  }

  const RequestSummary& request_;
  const TraceContext& trace_;
  std::string& out_;
  std::uint64_t children_ = 0;
};

}  // namespace

std::optional<TraceContext> join_trace(std::string_view traceparent, double sample) {
  const std::vector<std::string_view> parts = split(traceparent.substr(0, 256), '-');
  const bool has_parent = parts.size() >= 4 && parts[0].size() == 2 && parts[0] != "ff" && parts[1].size() == 32 &&
                          is_id(parts[1]) && parts[2].size() == 16 && is_id(parts[2]) && parts[3].size() == 2;
  const std::string fresh = random_hex(32);
  const bool is_sampled = has_parent ? std::string_view("13579bdf").find(parts[3][1]) != std::string_view::npos
                                     : static_cast<double>(hash64(fresh, 1) >> 11U) * 0x1p-53 < sample;
  if (!is_sampled) return std::nullopt;
  return TraceContext{has_parent ? std::string(parts[1]) : fresh, has_parent ? std::string(parts[2]) : "",
                      hash64(fresh)};
}

std::string traceparent_for(const TraceContext& trace, std::size_t attempt) {
  return fmt::format("00-{}-{:016x}-01", trace.trace_id, mix(trace.span_id, attempt));
}

void Tracer::add(std::shared_ptr<const RequestSummary> request) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() < kMaxQueued) return queue_.push_back(std::move(request));
  ++counters_.traces_dropped;
}

io::Task<Time> Tracer::send_some() {
  std::vector<std::shared_ptr<const RequestSummary>> batch;
  {
    const std::scoped_lock lock(mutex_);
    for (; !queue_.empty() && batch.size() < kPerCall; queue_.pop_front()) batch.push_back(std::move(queue_.front()));
  }
  const std::shared_ptr<const Config> config = config_.get();
  const TracingConfig& tracing = config->tracing;
  if (batch.empty() || !tracing.otlp) co_return io::now() + kInterval;
  std::string spans;
  for (const auto& request : batch) {
    if (request->trace) SpanWriter(*request, *request->trace, spans).write_all();
  }
  const std::string body = fmt::format(
      R"({{"resourceSpans":[{{"resource":{{"attributes":[{}]}},"scopeSpans":[{{"scope":{{"name":"kvroute"}},"spans":[{}]}}]}}]}})",
      Attributes().text("service.name", tracing.service_name).json, spans);
  std::string headers(http::kJsonContentType);
  http::add_bearer(headers, tracing.api_key);
  const http::Call call{&*tracing.otlp, "POST", "/v1/traces", headers, body, io::now() + kTimeout, &sender_.cancel};
  const http::Fetched reply = co_await client_.fetch(call, 1 << 20);
  (reply.ok() ? counters_.traces_sent : counters_.traces_dropped) += batch.size();
  if (!reply.ok() && !is_failing_) log::warn("the trace collector at {} {}", tracing.otlp->text(), reply.problem());
  is_failing_ = !reply.ok();
  co_return io::now() + (reply.ok() && batch.size() == kPerCall ? Duration() : kInterval);
}

}  // namespace kvroute
