// Real bodies and replies of every dialect go through the scanner, the decoders and the core, to a worker whose true
// cache, costs and token size are known, and whose usage is wrong in a different way on each API.
#include <fmt/core.h>

#include <random>

#include "bench/model/block_cache.hpp"
#include "engine/protocol/scan.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

enum class Habit { honest, silent, no_details, always_zero, all_cached, constant, absurd, sometimes_absurd };
constexpr unsigned kHabits = 8;
constexpr std::array kApis = {Api::chat, Api::completions, Api::responses, Api::messages, Api::generate};

std::string body_for(Api api, const std::string& text, bool with_image) {
  const std::string image = with_image ? R"(,{"type":"image"})" : "";
  if (api == Api::chat) return R"({"messages":[{"role":"tool","content":[")" + text + '"' + image + "]}]}";
  if (api == Api::responses)
    return R"({"input":[{"type":"function_call_output","output":[")" + text + '"' + image + "]}]}";
  if (api == Api::messages)
    return R"({"messages":[{"role":"user","content":[{"type":"tool_result","content":")" + text + "\"}" + image +
           "]}]}";
  return (api == Api::generate ? R"({"text":")" : R"({"prompt":")") + text + "\"}";
}

std::string reply_for(Api api, std::int64_t prompt, std::optional<std::int64_t> cached) {
  const std::string count = cached ? std::to_string(*cached) : "null";
  if (api == Api::responses)
    return fmt::format(R"({{"usage":{{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{}}}}}}})", prompt,
                       count);
  if (api == Api::messages)
    return fmt::format(R"({{"usage":{{"input_tokens":{},"cache_read_input_tokens":{}}}}})", prompt - cached.value_or(0),
                       count);
  if (api == Api::generate)
    return fmt::format(R"({{"meta_info":{{"prompt_tokens":{},"cached_tokens":{}}}}})", prompt, count);
  return fmt::format(R"({{"usage":{{"prompt_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}}}})", prompt,
                     count);
}

class Trial {
 public:
  explicit Trial(std::uint64_t seed) : random_(seed) {
    for (Habit& habit : habits_) habit = static_cast<Habit>(below(kHabits));
    for (Session& session : sessions_) restart(session);
    // The router starts from figures that are near the truth, as the defaults are for a usual worker.
    WorkerSpec spec{.id = "a"};
    const bool engine_says_size = below(2) == 0;
    if (!engine_says_size) spec.cache_tokens = kCacheTokens;
    worker_ = &fleet_.put(spec);
    if (engine_says_size) worker_->reported_cache.gpu_tokens = kCacheTokens;
  }

  void serve_one() {
    Session& session = sessions_[below(sessions_.size())];
    if (session.text.size() > 30'000) restart(session);
    session.text += std::string(400 + below(6000), static_cast<char>('a' + below(26)));
    const bool with_image = session.api != Api::completions && session.api != Api::generate && below(10) == 0;
    Request request =
        std::get<Scan>(scan_body(body_for(session.api, session.text, with_image), {.api = session.api})).request;
    request.streamed = below(4) != 0;

    const auto tokens = static_cast<std::int64_t>(static_cast<double>(session.text.size()) / bytes_per_token_) +
                        (with_image ? 9000 : 0);
    std::vector<std::uint64_t> blocks(static_cast<std::size_t>(tokens - (with_image ? 9000 : 0)) / kBlock);
    for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = mix(session.id, i);
    const auto cached = static_cast<std::int64_t>(cache_.held_tokens(blocks));
    cache_.use(blocks);

    const BookingId booking = fleet_.place(request, now_).booking;
    now_ += from_seconds(truth_.prefill_s(static_cast<double>(cached), static_cast<double>(tokens), 0) + 0.014);
    if (request.streamed) fleet_.first_token(booking, now_);
    now_ += std::chrono::milliseconds(below(5000));
    WholeReplyDecoder decoder(session.api);
    decoder.take(reply(session.api, tokens, cached));
    fleet_.finish(booking, Outcome::ok, now_, decoder.facts().usage);
  }

  // Each estimate over the truth.
  std::array<double, 4> errors() const {
    const double token_size = fleet_.registry().token_sizes().learned(0, "").value_or(TokenSizes::kDefault);
    return {token_size / bytes_per_token_, static_cast<double>(worker_->cache_tokens()) / kCacheTokens,
            worker_->costs().token_s / truth_.token_s,
            worker_->costs().prefill_s(0, 8000, 0) / truth_.prefill_s(0, 8000, 0)};
  }

 private:
  static constexpr std::uint32_t kCacheTokens = 60'000, kBlock = 128;

  struct Session {
    std::uint64_t id = 0;
    Api api = Api::chat;
    std::string text;
  };

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  std::int64_t absurd() { return static_cast<std::int64_t>(random_() >> (30 + below(34))) - 1; }

  void restart(Session& session) {
    session = {random_(), kApis.at(below(kApis.size()))};
    session.text = std::to_string(session.id);
  }

  std::string reply(Api api, std::int64_t prompt, std::int64_t cached) {
    const Habit habit = habits_.at(static_cast<std::size_t>(api));
    if (habit == Habit::silent) return "{}";
    if (habit == Habit::no_details) return reply_for(api, prompt, std::nullopt);
    if (habit == Habit::always_zero) return reply_for(api, prompt, 0);
    if (habit == Habit::all_cached) return reply_for(api, prompt, prompt);
    if (habit == Habit::constant) return reply_for(api, constant_, constant_ / 2);
    if (habit == Habit::honest || (habit == Habit::sometimes_absurd && below(5) != 0))
      return reply_for(api, prompt, cached);
    const std::int64_t claimed = below(2) == 0 ? prompt : absurd();
    return reply_for(api, claimed, absurd());
  }

  std::mt19937_64 random_;
  std::array<Habit, kApiCount> habits_{};
  std::int64_t constant_ = static_cast<std::int64_t>(below(5000));
  double bytes_per_token_ = 3 + static_cast<double>(below(200)) / 100;
  CostModel truth_{.prompt_s = static_cast<double>(below(8)) * 1e-6};
  std::vector<Session> sessions_ = std::vector<Session>(2 + below(30));
  bench::BlockCache cache_{kCacheTokens / kBlock, kBlock};
  TestFleet fleet_{"round_robin"};
  Worker* worker_ = nullptr;
  Time now_ = kStart;
};

// KVROUTE_POISON_SEEDS makes it longer.
TEST(Poisoning, no_mix_of_dialects_and_wrong_usage_moves_an_estimate_twofold) {
  const char* wanted = std::getenv("KVROUTE_POISON_SEEDS");
  const std::uint64_t seeds = wanted == nullptr ? 60 : std::stoull(wanted);
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    Trial trial(seed);
    for (int request = 0; request < 400; ++request) {
      trial.serve_one();
      const std::array<double, 4> errors = trial.errors();
      if (std::ranges::min(errors) >= 0.5 && std::ranges::max(errors) <= 2) continue;
      ADD_FAILURE() << "seed " << seed << ", request " << request << ": " << testing::PrintToString(errors);
      break;
    }
  }
}

}  // namespace
}  // namespace kvroute
