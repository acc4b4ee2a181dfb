#include <fmt/format.h>

#include "base/text.hpp"
#include "bench/live/vllm_pages.hpp"
#include "engine/http/server.hpp"
#include "engine/io/threads.hpp"
#include "load.hpp"

namespace kvroute::bench {
namespace {

// As vLLM writes them, with and without return_token_ids.
std::string chunk_of(std::string_view delta, std::string_view ending, std::string_view ids) {
  return fmt::format(
      R"(data: {{"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1700000000,"model":"m",)"
      R"("choices":[{{"index":0,"delta":{{"content":"{}"}},"logprobs":null,"finish_reason":{},"token_ids":{}}}]}})"
      "\n\n",
      delta, ending, ids);
}

class Backend final : public http::Service {
 public:
  explicit Backend(const Load& streams) : streams_(streams) {}

  io::Task<> handle(http::Exchange& exchange) override {
    const std::string_view path = exchange.head.path();
    if (path == "/v1/models") return exchange.reply({200, models_page("m")});
    if (path == "/version") return exchange.reply({200, std::string(kVersionPage)});
    if (exchange.head.method != "POST") return exchange.reply({path == "/health" ? 200U : 404U});
    if (path.ends_with("/render")) return exchange.reply({200, rendered(exchange.body)});
    if (streams_.chunks != 0 || exchange.head.headers.find("x-chunks")) return stream(exchange);
    return exchange.reply(
        {200, fmt::format(R"({{"object":"chat.completion","choices":[{{"message":{{"content":"{:w<860}"}}}}],)"
                          R"("usage":{{"prompt_tokens":{},"completion_tokens":200}}}})",
                          "", exchange.body.size() / 4)});
  }
  http::Response refusal(std::string_view /*path*/, unsigned status, std::string_view /*message*/) const override {
    return {status};
  }
  std::size_t max_body_bytes() const override { return 64 << 20; }

 private:
  io::Task<> stream(http::Exchange& exchange) const {
    const auto number = [&](std::string_view name, std::size_t otherwise) {
      return parse_number(exchange.head.headers.find(name).value_or("")).value_or(otherwise);
    };
    const Duration gap = from_seconds(number("x-gap-us", streams_.gap_us) / 1e6);
    const bool gives_ids = exchange.body.ends_with(R"("return_token_ids":true})");
    exchange.drop_body();
    exchange.begin(200, "OK", "Content-Type: text/event-stream\r\n", std::nullopt);
    io::Signal hung_up(exchange.loop);
    const io::Cancel::Scope scope(&exchange.cancel, [&hung_up] { hung_up.notify(); });
    for (auto left = static_cast<std::int64_t>(number("x-chunks", streams_.chunks)); left > 0; --left) {
      const bool sent = co_await exchange.send(gives_ids ? chunk_with_ids_ : chunk_, false);
      if (!sent) co_return;
      co_await hung_up.wait(io::now() + gap);
    }
    co_await exchange.send(ending_, true);
  }

  const Load& streams_;
  const std::string chunk_ = chunk_of(" word", "null", "null"), chunk_with_ids_ = chunk_of(" word", "null", "[2229]");
  const std::string ending_ = chunk_of("", R"("stop")", "null") + "data: [DONE]\n\n";
};

}  // namespace

void run_backend(std::size_t count, const Load& streams) {
  Backend backend(streams);
  io::LoopThreads thread(1);
  std::deque<http::Server> servers;
  std::vector<std::uint16_t> ports;
  while (servers.size() < count) {
    servers.emplace_back(thread.loops(), Url{"127.0.0.1", 0}, backend).start();
    ports.push_back(servers.back().address().port);
  }
  thread.start("backend");
  fmt::print("[{}]\n", fmt::join(ports, ","));
  std::fflush(stdout);
  io::wait_for_stop_signal();
  thread.stop();
}

}  // namespace kvroute::bench
