#include "bench/live/worker_service.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "bench/live/prompt_text.hpp"
#include "bench/live/vllm_pages.hpp"
#include "engine/protocol/attempt_id.hpp"

namespace kvroute::bench {
namespace {

constexpr std::uint32_t kDefaultOutputTokens = 16;
constexpr std::uint64_t kMaxOutputTokens = 1'000'000;
constexpr std::string_view kToken = " token";

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : to_text(value); }

// The messages' contents, a line feed between them.
std::string prompt_of(const Json& body, bool chat) {
  if (!chat) return text_of(member(body, "prompt"));
  std::string text;
  for (const Json& message : member(body, "messages"))
    text.append(text.empty() ? "" : "\n").append(text_of(member(message, "content")));
  return text;
}

// Some routers read a metric without its type as 0.
std::string metric(std::string_view name, std::string_view labels, const auto& value) {
  return fmt::format("# TYPE vllm:{0} {1}\nvllm:{0}{{{2}}} {3}\n", name, name.ends_with("_total") ? "counter" : "gauge",
                     labels, value);
}

}  // namespace

struct WorkerService::Ask {
  bool chat;
  bool streamed;
  bool wants_usage;
  bool calls_tool;
  std::string handoff;  // The members with which a prefill leg tells where its KV is.
  Job job;

  std::string reply(std::string_view choices_and_usage) const {
    const std::string_view object = chat ? (streamed ? "chat.completion.chunk" : "chat.completion") : "text_completion";
    const std::string json = fmt::format(R"({{"id":"sim-{}","object":"{}","created":0,"model":"{}",{}}})", job.id,
                                         object, kSimulatedModel, choices_and_usage);
    return streamed ? "data: " + json + "\n\n" : json;
  }
  std::string choices(std::string_view text, bool last) const {
    const std::string content = chat
                                    ? fmt::format(R"({}"content":"{}"}})",
                                                  streamed ? R"("delta":{)" : R"("message":{"role":"assistant",)", text)
                                    : fmt::format(R"("text":"{}")", text);
    return fmt::format(R"("choices":[{{"index":0,{},"finish_reason":{}}}])", content,
                       last ? (calls_tool ? R"("tool_calls")" : R"("length")") : "null");
  }
  // vLLM sends this once the prefill is over, just ahead of the first token.
  std::string role_chunk() const {
    return reply(R"("choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}])");
  }
  std::string usage(std::uint32_t cached) const {
    return fmt::format(
        R"("usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}})",
        job.input_tokens, job.output_tokens, job.input_tokens + job.output_tokens, cached);
  }
};

struct WorkerService::Progress {
  explicit Progress(io::Loop& loop) : changed(loop) {}

  io::Signal changed;
  std::vector<std::uint64_t> blocks;
  std::string text;  // Only if there are events.
  std::uint32_t tokens = 0;
  std::uint32_t cached = 0;
  bool abandoned = false;
};

WorkerService::WorkerService(io::Loop& loop, const FleetSettings& settings, const Workload& workload,
                             zmq::context_t& sockets, Neighbours& neighbours)
    : loop_(loop),
      workload_(workload),
      neighbours_(neighbours),
      kdn_token_s_(8 * settings.kv_bytes_per_token / (1e6 * settings.bandwidth_mbps)),
      stream_interval_(settings.stream_interval),
      has_memory_(settings.scheduling.has_memory),
      cache_blocks_(settings.cache_tokens / settings.block_tokens),
      cache_(cache_blocks_, settings.block_tokens),
      model_(settings.costs, cache_, settings.scheduling, settings.host) {
  neighbours.workers.push_back(this);
  if (!settings.has_events) return;
  publisher_.emplace(sockets);
  events_ = model_.publish_events();
}

io::Task<> WorkerService::handle(http::Exchange& exchange) {
  const std::string_view path = exchange.head.path();
  if (path == "/v1/chat/completions" || path == "/v1/completions") return complete(exchange, path != "/v1/completions");
  if (path == "/v1/kv/inject_ready") return load_kv(exchange);
  if (path == "/v1/chat/completions/render" || path == "/v1/completions/render")
    return exchange.reply({200, rendered(prompt_of(try_parse_json(exchange.body), path != "/v1/completions/render"))});
  if (path == "/v1/models") return exchange.reply({200, models_page(kSimulatedModel)});
  if (path == "/version") return exchange.reply({200, std::string(kVersionPage)});
  if (path == "/kv_event_sources") return exchange.reply({200, publisher_ ? publisher_->listing() : "{}"});
  if (path == "/metrics") return exchange.reply({.body = metrics(), .content_type = "text/plain; version=0.0.4"});
  return exchange.reply(path == "/health" ? http::Response{200} : refusal(path, 404, "no such route"));
}

// Those of vLLM's that routers read.
std::string WorkerService::metrics() const {
  std::size_t blocks = cache_.pinned_blocks();
  for (const auto& [id, progress] : jobs_) blocks += has_memory_ || progress->tokens == 0 ? 0 : progress->blocks.size();
  const double use =
      std::min(static_cast<double>(blocks) / static_cast<double>(std::max<std::size_t>(cache_blocks_, 1)), 1.0);
  const HitCounters hits = model_.metrics().hits.value_or(HitCounters());
  const CacheShape shape = model_.shape();
  const std::string labels = fmt::format(R"(engine="0",model_name="{}")", kSimulatedModel);
  return metric("num_requests_running", labels, model_.running()) +
         metric("num_requests_waiting", labels, jobs_.size() - model_.running()) +
         metric("kv_cache_usage_perc", labels, use) + metric("prompt_tokens_total", labels, prompt_tokens_) +
         metric("prefix_cache_queries_total", labels, hits.tokens) +
         metric("prefix_cache_hits_total", labels, hits.cached) +
         metric("cache_config_info",
                fmt::format(R"(block_size="{}",enable_prefix_caching="True",engine="0",kv_cache_size_tokens="{}",)"
                            R"(mamba_cache_mode="{}",num_gpu_blocks="{}",prefix_cache_retention_interval="0")",
                            cache_.block_tokens(), cache_blocks_ * cache_.block_tokens(),
                            shape.needs_checkpoints ? "align" : "none", cache_blocks_),
                "1.0") +
         (shape.host_tokens == 0
              ? ""
              : metric("kv_offload_config_info",
                       fmt::format(R"(cpu_kv_cache_size_tokens="{}",{})", shape.host_tokens, labels), "1.0"));
}

// Puts the documents' blocks in the cache, after the time that those it lacks take to arrive.
io::Task<> WorkerService::load_kv(http::Exchange& exchange) {
  const Json body = try_parse_json(exchange.body);
  std::string context;
  for (const Json& id : member(body, "knowledge_ids")) {
    for (std::uint32_t document = 0; document < workload_.documents.size(); ++document) {
      if (id == document_id(document)) context.append(document_text(workload_, document)).append("\n");
    }
  }
  const std::vector<std::uint64_t> blocks = blocks_of_text(context, cache_.block_tokens());
  const auto tokens = static_cast<double>(blocks.size() * cache_.block_tokens() - cache_.held_tokens(blocks));
  co_await loop_.sleep_until(io::now() + from_seconds(tokens * kdn_token_s_));
  cache_.use(blocks);
  publish({{blocks, context}});
  http::Response done{200, R"({"ok":true})"};
  co_await exchange.reply(std::move(done));
}

Time WorkerService::fetch_kv(const Json& params, Job& job) {
  const bool is_split = member(params, "do_remote_prefill") == true;
  const Json& port = member(is_split ? params : member(params, "remote_kv_source"), "remote_port");
  if (!port.is_number_unsigned() || port < 1 || port > neighbours_.workers.size()) return {};
  const std::size_t source = port.get<std::size_t>() - 1;
  job.loaded_tokens = is_split ? job.input_tokens : neighbours_.workers[source]->model_.held_tokens(job.blocks);
  const std::uint64_t held = std::min<std::uint64_t>(model_.held_tokens(job.blocks), job.loaded_tokens);
  const double now_s = to_seconds(io::now().time_since_epoch());
  return Time(from_seconds(neighbours_.links.transfer(source, number_, job.loaded_tokens - held, now_s)));
}

io::Task<> WorkerService::complete(http::Exchange& exchange, bool chat) {
  const auto progress = std::make_shared<Progress>(loop_);
  Ask ask{.chat = chat};
  Time kv_arrives;
  {
    const Json body = try_parse_json(exchange.body);
    const std::string text = prompt_of(body, chat);
    const Json& max_tokens =
        member(body, member(body, "max_completion_tokens").is_null() ? "max_tokens" : "max_completion_tokens");
    progress->blocks = blocks_of_text(text, cache_.block_tokens());
    if (publisher_) progress->text = text;
    ask.streamed = member(body, "stream") == true;
    ask.calls_tool = exchange.head.headers.find(kToolCallHeader).has_value();
    ask.wants_usage = member(member(body, "stream_options"), "include_usage") == true;
    ask.job.id = ++next_id_;
    ask.job.input_tokens = std::max<std::size_t>((text.size() + kBytesPerToken - 1) / kBytesPerToken, 1);
    ask.job.output_tokens = max_tokens.is_number_unsigned() ? std::clamp<std::uint64_t>(max_tokens, 1, kMaxOutputTokens)
                                                            : kDefaultOutputTokens;
    ask.job.blocks = progress->blocks;
    ask.job.attempt_id = attempt_id_in(exchange.head.headers.find(kAttemptIdHeader).value_or(""));
    const Json& params = member(body, "kv_transfer_params");
    if (member(params, "do_remote_decode") == true)
      ask.handoff = fmt::format(R"(,"kv_transfer_params":{{"do_remote_prefill":true,"remote_port":{}}})", number_ + 1);
    kv_arrives = fetch_kv(params, ask.job);
  }
  if (kv_arrives > io::now()) co_await loop_.sleep_until(kv_arrives);
  jobs_[ask.job.id] = progress;
  prompt_tokens_ += ask.job.input_tokens;
  model_.add(ask.job);
  if (!std::exchange(stepping_, true)) loop_.spawn(run_steps());

  const io::Cancel::Scope scope(&exchange.cancel, [&] { progress->changed.notify(); });
  co_await stream(exchange, ask, *progress);
  progress->abandoned = true;
}

io::Task<> WorkerService::stream(http::Exchange& exchange, const Ask& ask, Progress& progress) {
  if (ask.streamed) {
    exchange.begin(200, "OK", "Content-Type: text/event-stream; charset=utf-8\r\n", std::nullopt);
    co_await exchange.send("", false);  // The head goes ahead of the prefill.
  }
  std::string out;
  for (std::uint32_t sent = 0; sent < ask.job.output_tokens;) {
    const bool notified = co_await progress.changed.wait();
    if (!notified || exchange.cancel.requested()) co_return;
    if (sent == 0 && progress.tokens != 0 && ask.streamed && ask.chat) out = ask.role_chunk();
    for (; sent < progress.tokens; ++sent) {
      out += ask.streamed ? ask.reply(ask.choices(kToken, sent + 1 == ask.job.output_tokens)) : std::string(kToken);
    }
    if (!ask.streamed || sent == ask.job.output_tokens) continue;
    co_await exchange.send(out, false);
    out.clear();
  }
  if (ask.streamed) {
    if (ask.wants_usage) out += ask.reply(R"("choices":[],)" + ask.usage(progress.cached));
    co_await exchange.send(out.append("data: [DONE]\n\n"), true);
  } else {
    http::Response response{200, ask.reply(ask.choices(out, true) + "," + ask.usage(progress.cached) + ask.handoff)};
    co_await exchange.reply(std::move(response));
  }
}

void WorkerService::publish(std::vector<BlockTexts> prompts) {
  if (!publisher_ || events_->events.empty()) return;
  for (const auto& [id, progress] : jobs_) prompts.push_back({progress->blocks, progress->text});
  publisher_->send(std::exchange(*events_, {}), prompts);
}

io::Task<> WorkerService::run_steps() {
  // Each step is timed from the end of the last, so that late timers do not add up.
  for (Time step_end = io::now(); model_.has_work();) {
    step_end += from_seconds(model_.begin_step());
    const bool running = co_await loop_.sleep_until(step_end);
    if (!running) break;
    const WorkerModel::StepResult& result = model_.end_step();
    publish({});
    for (const auto& [id, progress] : jobs_) progress->tokens += progress->tokens != 0 ? 1 : 0;
    for (const WorkerModel::Started& started : result.first_tokens) {
      jobs_.at(started.id)->tokens = 1;
      // An engine reuses whole blocks only.
      jobs_.at(started.id)->cached = started.cached_tokens / cache_.block_tokens() * cache_.block_tokens();
    }
    for (const auto& [id, progress] : jobs_) {
      if (progress->tokens != 0 && (progress->tokens - 1) % stream_interval_ == 0) progress->changed.notify();
      if (progress->abandoned) model_.cancel(id);
    }
    for (const std::uint64_t id : result.finished) jobs_.extract(id).mapped()->changed.notify();
    std::erase_if(jobs_, [](const auto& job) { return job.second->abandoned; });
  }
  stepping_ = false;
}

}  // namespace kvroute::bench
