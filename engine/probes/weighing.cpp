#include "engine/probes/weighing.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {

io::Task<Weighing> ask_prompts(const AskEngine& ask, WeighedModel model, std::span<const std::string_view> prompts) {
  Json body = {{"max_tokens", 1}, {"temperature", 0}, {"logprobs", kSignatureTokens}};
  if (!model.name.empty()) body["model"] = std::move(model.name);
  // Otherwise each prompt would push a conversation out of its slot.
  if (model.has_slots) body.update({{"id_slot", 0}, {"cache_prompt", false}});
  Weighing weighing{WeightsSignature()};
  for (const std::string_view prompt : prompts) {
    body["prompt"] = prompt;
    const http::Fetched reply = co_await ask("/v1/completions", to_text(body));
    const auto answer = reply.ok() ? WeightsSignature::read_answer(try_parse_json(reply.body)) : std::nullopt;
    if (answer) {
      weighing.signature->answers.push_back(*answer);
      continue;
    }
    weighing.signature.reset();
    weighing.problem = reply.ok() ? "gives no log-probabilities" : reply.problem();
    weighing.status = reply.fault == io::Fault::none ? reply.status : 0;
    break;
  }
  co_return weighing;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine must own it.
io::Task<Weighing> measure_weights(const AskEngine& ask, WeighedModel model) {
  Weighing first = co_await ask_prompts(ask, model, kSignaturePrompts);
  if (!first.signature) co_return first;
  Weighing second = co_await ask_prompts(ask, model, kSignaturePrompts);
  if (second.signature) second.signature->noise = distance(*first.signature, *second.signature);
  co_return second;
}

}  // namespace kvroute
