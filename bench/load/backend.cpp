#include <fmt/format.h>

#include "base/text.hpp"
#include "engine/http/server.hpp"
#include "engine/io/threads.hpp"
#include "load.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kChunk =
    R"(data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1700000000,"model":"m",)"
    R"("choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}]})"
    "\n\n";

class Backend final : public http::Service {
 public:
  io::Task<> handle(http::Exchange& exchange) override {
    if (exchange.head.method != "POST") return exchange.reply({200, R"({"data":[{"id":"m"}]})"});
    if (exchange.head.headers.find("x-chunks")) return stream(exchange);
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
  static io::Task<> stream(http::Exchange& exchange) {
    const auto number = [&](std::string_view name) {
      return parse_number(exchange.head.headers.find(name).value_or("")).value_or(0);
    };
    const Duration gap = from_seconds(number("x-gap-us") / 1e6);
    exchange.drop_body();
    exchange.begin(200, "OK", "Content-Type: text/event-stream\r\n", std::nullopt);
    io::Signal hung_up(exchange.loop);
    const io::Cancel::Scope scope(&exchange.cancel, [&hung_up] { hung_up.notify(); });
    for (auto left = static_cast<std::int64_t>(number("x-chunks")); left > 0; --left) {
      const bool sent = co_await exchange.send(kChunk, false);
      if (!sent) co_return;
      co_await hung_up.wait(io::now() + gap);
    }
    co_await exchange.send("data: [DONE]\n\n", true);
  }
};

}  // namespace

void run_backend(std::size_t count) {
  Backend backend;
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
