#pragma once

#include "engine/pipeline/upstream.hpp"
#include "engine/protocol/resume/tokenizing.hpp"

namespace kvroute {

// A prompt with the reply so far at its end.
struct TokenPrompt {
  TokenIds ids;  // Empty if they cannot be known for sure.
  Seam seam;
};

// Takes them from the stream where it had them, and otherwise asks the leg's worker, which must be vLLM. `call` is what
// that worker would get, were it the first.
io::Task<TokenPrompt> find_token_prompt(Transaction& txn, Reservation& reservation, const WorkerCall& call,
                                        const Continuable& request, const Transcript& so_far);

}  // namespace kvroute
