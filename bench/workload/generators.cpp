#include "bench/workload/generators.hpp"

#include <fmt/core.h>

#include <array>
#include <queue>

#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "bench/workload/random.hpp"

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

// Documents of 1,024 to 8,192 tokens. Both KDNs have each one's text; one, both or neither has its KV.
void rag(Workload& workload, Random& random, std::size_t count) {
  const auto stored = [&] { return random.unit() <= 0.6 ? Document::Stored::kv : Document::Stored::text; };
  for (int i = 0; i < 2000; ++i)
    workload.documents.push_back({kBlockTokens * random.between(2, 16), {stored(), stored()}});
  add_questions(workload, random, count, 26, 0.8, 0.3, 120);
}

struct Sessions {
  double per_second;
  std::size_t system_prompts;
  double system_tokens;
  double mean_turns;
  double added_tokens;  // By the user or a tool, each turn.
  double output_tokens;
  double pause_s;
};

// Each turn's prompt is the last one, its answer and something new. Sessions begin before time 0 and requests are cut
// at `count`, so the rate is steady throughout.
void add_sessions(Workload& workload, Random& random, std::size_t count, const Sessions& shape) {
  constexpr std::uint32_t kContextLimit = 120'000;
  constexpr double kTokenS = 0.03;
  std::vector<Prompt> systems(shape.system_prompts);
  for (Prompt& system : systems) {
    const std::uint32_t tokens = random.length(shape.system_tokens, 0.5, 30'000);
    system.append(tokens, random.bits());
  }
  const Zipf popularity(systems.size(), 1);
  const double lead_s = 3 * shape.mean_turns * (shape.pause_s + shape.output_tokens * kTokenS);
  std::vector<TraceRequest>& requests = workload.requests;
  // Enough have begun once `count` requests come before the next session does.
  std::priority_queue<double> earliest;
  for (double start = -lead_s; earliest.size() < count || start < earliest.top();
       start += random.exponential(1 / shape.per_second)) {
    Prompt prompt = systems[popularity.pick(random)];
    const std::uint64_t session = random.bits();
    double now = start;
    do {
      const std::uint32_t added = random.length(shape.added_tokens, 1.1, 30'000);
      prompt.append(added, random.bits());
      const std::uint32_t output = random.length(shape.output_tokens, 0.7, 2000);
      if (now >= 0) {
        requests.push_back(prompt.request(now, output, session));
        earliest.push(now);
        if (earliest.size() > count) earliest.pop();
      }
      prompt.append(output, random.bits());
      now += output * kTokenS + random.exponential(shape.pause_s);
    } while (random.unit() > 1 / shape.mean_turns && prompt.tokens() < kContextLimit);
  }
  std::stable_sort(requests.begin(), requests.end(),
                   [](const TraceRequest& a, const TraceRequest& b) { return a.at_s < b.at_s; });
  requests.resize(count);
}

void chat(Workload& workload, Random& random, std::size_t count) {
  add_sessions(workload, random, count, {3.2, 12, 800, 5, 700, 200, 15});
}

void agents(Workload& workload, Random& random, std::size_t count) {
  add_sessions(workload, random, count, {0.5, 4, 6000, 16, 700, 100, 1.5});
}

// Six in ten requests share one long prefix, and the rest one of 200 shorter ones.
void hot_prefix(Workload& workload, Random& random, std::size_t count) {
  std::vector<Prompt> prefixes(201);
  for (Prompt& prefix : prefixes) {
    const std::uint32_t tokens = &prefix == prefixes.data() ? 16'000 : random.between(2000, 12'000);
    prefix.append(tokens, random.bits());
  }
  for (double now = 0; workload.requests.size() < count; now += random.exponential(1 / 40.0)) {
    Prompt prompt = prefixes[random.unit() <= 0.6 ? 0 : random.between(1, 200)];
    const std::uint32_t question = random.length(300, 0.8, 8000);
    prompt.append(question, random.bits());
    workload.requests.push_back(prompt.request(now, random.length(100, 0.6, 2000)));
  }
}

// A prompt is sent once, and a little later 64 times at once, as a trainer does for its rollouts.
void samples(Workload& workload, Random& random, std::size_t count) {
  constexpr int kSamples = 64;
  for (double now = 0; workload.requests.size() < count; now += 40) {
    Prompt prompt;
    const std::uint32_t tokens = random.length(6000, 0.7, 30'000);
    prompt.append(tokens, random.bits());
    workload.requests.push_back(prompt.request(now, 1));
    for (int i = 0; i < kSamples; ++i)
      workload.requests.push_back(prompt.request(now + 10, random.length(700, 0.4, 2000)));
  }
  workload.requests.resize(count);
}

struct Generator {
  const char* name;
  std::size_t usual_count;
  void (*fill)(Workload&, Random&, std::size_t count);
};

constexpr std::array kGenerators = {
    Generator{"chat", 8000, chat}, Generator{"agents", 8000, agents},   Generator{"hot_prefix", 8000, hot_prefix},
    Generator{"rag", 8000, rag},   Generator{"samples", 2600, samples}, Generator{"demo", 320, demo}};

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
