#include "bench/workload/generators.hpp"

#include <fmt/core.h>

#include <array>

#include "bench/workload/random.hpp"
#include "engine/base/input_error.hpp"
#include "engine/base/suggest.hpp"
#include "fingerprint/text.hpp"

namespace kvroute::bench {
namespace {

// A prompt that grows. Whole blocks keep their ids; the partial one at the end changes as text is added.
class Prompt {
 public:
  void append(std::uint32_t tokens, std::uint64_t content) {
    blocks_.resize(tokens_ / kBlockTokens);
    tokens_ += tokens;
    while (blocks_.size() < blocks_in(tokens_)) blocks_.push_back(mix(blocks_.empty() ? 0 : blocks_.back(), content));
  }
  std::uint32_t tokens() const { return tokens_; }
  TraceRequest request(double at_s, std::uint32_t output_tokens, std::uint64_t session = 0) const {
    return {
        .at_s = at_s, .input_tokens = tokens_, .output_tokens = output_tokens, .blocks = blocks_, .session = session};
  }

 private:
  std::uint32_t tokens_ = 0;
  std::vector<std::uint64_t> blocks_;
};

// Questions about documents, of which a few are popular.
void add_questions(Workload& workload, Random& random, std::size_t count, double per_second, double skew,
                   double two_share, double output_tokens) {
  const Zipf popularity(workload.documents.size(), skew);
  for (double now = 0; workload.requests.size() < count; now += random.exponential(1 / per_second)) {
    Prompt prompt;
    const std::uint32_t question = random.length(60, 0.6, 500);
    prompt.append(question, random.bits());
    TraceRequest request = prompt.request(now, random.length(output_tokens, 0.5, 2000));
    request.documents.push_back(popularity.pick(random));
    if (const std::uint32_t second = popularity.pick(random);
        random.unit() <= two_share && second != request.documents[0]) {
      request.documents.push_back(second);
    }
    workload.requests.push_back(std::move(request));
  }
}

void demo(Workload& workload, Random& random, std::size_t count) {
  using enum Document::Stored;
  for (std::uint32_t i = 0; i < 24; ++i) {
    workload.documents.push_back(
        {kBlockTokens * random.between(4, 8), {i % 2 == 0 ? kv : text, i % 2 == 0 ? absent : kv}});
  }
  add_questions(workload, random, count, 16, 0.3, 0, 12);
}

struct Generator {
  const char* name;
  std::size_t usual_count;
  void (*fill)(Workload&, Random&, std::size_t count);
};

constexpr std::array kGenerators = {Generator{"demo", 320, demo}};

}  // namespace

Workload generate_workload(const std::string& name, std::uint64_t seed, std::size_t requests) {
  std::vector<std::string> names;
  for (const Generator& generator : kGenerators) {
    names.emplace_back(generator.name);
    if (!equals_ignoring_case(trim(name), generator.name)) continue;
    Workload workload{generator.name};
    Random random(seed);
    generator.fill(workload, random, requests != 0 ? requests : generator.usual_count);
    return workload;
  }
  throw InputError(fmt::format("--workload: there is no workload \"{}\"; {}", printable(name), suggest(name, names)));
}

}  // namespace kvroute::bench
