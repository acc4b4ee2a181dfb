#include "engine/pipeline/token_ids.hpp"

#include "engine/pipeline/engine_call.hpp"

namespace kvroute {
namespace {

// Enough of the end of a text, or of its ids, to tell whether two end at the same place.
constexpr std::size_t kComparedIds = 16, kComparedBytes = 8;
constexpr std::chrono::seconds kTimeToTokenize(10);  // vLLM takes a second or two for a million tokens.

TokenIds last_of(const TokenIds& ids, std::size_t count) {
  return {ids.end() - static_cast<std::ptrdiff_t>(std::min(count, ids.size())), ids.end()};
}

class Finder {
 public:
  Finder(Transaction& txn, Reservation& reservation, const std::string& body, const Continuable& request,
         const Transcript& so_far)
      : txn_(txn), reservation_(reservation), bodies_(body), request_(request), so_far_(so_far) {}

  io::Task<TokenPrompt> run() {
    TokenPrompt found;
    TokenIds reply = so_far_.reply_ids;
    const bool is_level = co_await are_streams_ids_level();
    found.ids = co_await ids_of_prompt();
    if (found.ids.empty()) co_return found;
    if (!is_level) reply = co_await ids_of_reply(found.ids);
    if (reply.empty()) co_return TokenPrompt();
    found.ids.insert(found.ids.end(), reply.begin(), reply.end());
    found.seam = {Seam::Way::by_ids, static_cast<std::uint32_t>(reply.size()),
                  static_cast<std::uint32_t>(found.ids.size()), !is_level};
    co_return found;
  }

 private:
  io::Task<std::string> ask(std::string_view route, std::string body) {
    WorkerCall call = call_as_sent(txn_, *reservation_.leg.worker, 0);
    call.target = route;
    call.body = std::move(body);
    call.streamed = true;  // For its time-out, which is that of a first token.
    if (route.ends_with("tokenize")) call.stalled_at = io::now() + kTimeToTokenize;
    http::Fetched reply = co_await call_aside(txn_, *reservation_.leg.worker, std::move(call), reservation_.cancel);
    co_return reply.ok() ? std::move(reply.body) : std::string();
  }

  io::Task<TokenIds> ids_from(std::string_view route, std::string body) {
    const std::string answer = co_await ask(route, std::move(body));
    co_return ids_in(answer);
  }

  // Whether they end where the client's words do. A parser may hold the end of a token back.
  io::Task<bool> are_streams_ids_level() {
    if (!so_far_.ends_on_its_ids) co_return false;
    if (!request_.holds_text_back && so_far_.reasoning.empty()) co_return true;
    const std::string answer = co_await ask("/detokenize", bodies_.of_ids(last_of(so_far_.reply_ids, kComparedIds)));
    const std::string_view words = so_far_.words(so_far_.last_channel());
    co_return text_in(answer).ends_with(words.substr(words.size() - std::min(words.size(), kComparedBytes)));
  }

  io::Task<TokenIds> ids_of_prompt() {
    if (request_.api == Api::responses) {
      // It also computes the prompt, which the rest of the reply then finds in the cache.
      TokenIds ids = co_await ids_from("/v1/responses", bodies_.of_responses());
      if (ids.empty()) co_return ids;
      // This API shows only at a stream's end whether the engine has taken the ids.
      const TokenIds sample = last_of(ids, 2);
      const TokenIds echo = co_await ids_from("/v1/responses", bodies_.of_responses(sample));
      co_return echo == sample ? std::move(ids) : TokenIds();
    }
    if (request_.api != Api::messages) co_return so_far_.prompt_ids;
    std::vector<std::string> chats;
    const std::function<void()> write = [&] { chats = bodies_.of_messages(); };
    co_await txn_.services.pool.run_if_large(txn_.exchange.body.size(), txn_.exchange.loop, write);
    for (std::string& chat : chats) {
      TokenIds ids = co_await ids_from("/tokenize", std::move(chat));
      if (ids.size() == so_far_.prompt_tokens) co_return ids;
    }
    co_return TokenIds();
  }

  // What two answers have in common that differ only in one more word. Empty if the template leaves that word out.
  io::Task<TokenIds> ids_up_to_end_of(Channel channel) {
    std::array<TokenIds, 2> ids;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::string words = std::string(so_far_.firm_words(channel)) + (i == 0 ? " a" : " the");
      std::string body =
          channel == Channel::text ? bodies_.of_answer(so_far_.reasoning, words) : bodies_.of_answer(words, "");
      ids.at(i) = co_await ids_from("/tokenize", std::move(body));
    }
    if (ids[0] == ids[1]) co_return TokenIds();
    ids[0].erase(std::ranges::mismatch(ids[0], ids[1]).in1, ids[0].end());
    co_return std::move(ids[0]);
  }

  // Only the model's template knows what marks the start and the end of its reasoning.
  io::Task<TokenIds> ids_of_reply(const TokenIds& prompt) {
    const std::string_view text = so_far_.firm_words(Channel::text);
    if (so_far_.reasoning.empty()) co_return co_await ids_from("/tokenize", bodies_.of_text(text));
    TokenIds ids = co_await ids_up_to_end_of(Channel::reasoning);
    if (!ids.empty() && !text.empty()) ids = co_await ids_up_to_end_of(Channel::text);
    if (ids.empty()) co_return ids;
    const TokenIds question = co_await ids_from("/tokenize", bodies_.of_question());
    const auto [rest, answer] = std::ranges::mismatch(question, ids);
    const bool fits = rest == question.end() && last_of(question, 3) == last_of(prompt, 3);
    co_return fits ? TokenIds(answer, ids.end()) : TokenIds();
  }

  Transaction& txn_;
  Reservation& reservation_;
  const Tokenizing bodies_;
  const Continuable& request_;
  const Transcript& so_far_;
};

}  // namespace

io::Task<TokenPrompt> find_token_prompt(Transaction& txn, Reservation& reservation, const WorkerCall& call,
                                        const Continuable& request, const Transcript& so_far) {
  Finder finder(txn, reservation, call.body ? *call.body : txn.exchange.body, request, so_far);
  co_return co_await finder.run();
}

}  // namespace kvroute
