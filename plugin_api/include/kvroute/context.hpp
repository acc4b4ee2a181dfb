// C++ views of what the host passes to a strategy. They are valid during one call; strategy.h has the contract.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kvroute/strategy.h"

namespace kvr {

inline std::string_view view(kvr_str text) { return {text.data, text.size}; }
// False where the text is unknown.
inline bool equals(kvr_str text, std::string_view other) { return text.data != nullptr && view(text) == other; }
inline kvr_str str(std::string_view text) { return {text.data(), text.size()}; }

struct Decision {
  std::uint32_t action = KVR_PLACE;
  std::uint32_t worker = KVR_NONE;
  std::uint32_t kdn = KVR_NONE;
  std::uint64_t word = 0;
  double priority = 0;
  double retry_s = 0;
  std::uint32_t flags = 0;
  // These two need KVR_NEEDS_MINOR to be 1 or more.
  std::uint32_t prefill_worker = KVR_NONE;
  std::uint32_t kv_source = KVR_NONE;
};

// Sends the request to a worker, or rejects it if `worker` is KVR_NONE.
inline Decision place(std::uint32_t worker, std::uint32_t kdn = KVR_NONE, std::uint64_t word = 0) {
  return {.action = worker == KVR_NONE ? KVR_REJECT : KVR_PLACE, .worker = worker, .kdn = kdn, .word = word};
}

// One request, its candidates and the host's services.
class Context {
 public:
  Context(const kvr_host& host, const kvr_candidates& candidates, kvr_context* handle)
      : host_(&host), candidates_(&candidates), handle_(handle) {}

  std::uint32_t worker_count() const { return candidates_->worker_count; }
  std::uint32_t kdn_count() const { return candidates_->kdn_count; }
  const kvr_worker& worker(std::uint32_t index) const { return *candidates_->workers[index]; }
  const kvr_kdn& kdn(std::uint32_t index) const { return *candidates_->kdns[index]; }
  std::span<const kvr_worker* const> workers() const { return {candidates_->workers, worker_count()}; }

  const kvr_request& request() const { return *host_->request(handle_); }
  // Empty if the request has none.
  std::string_view tenant() const { return view(request().tenant); }
  std::optional<std::string_view> header(std::string_view name) const {
    return known(host_->header(handle_, str(name)));
  }
  std::optional<std::string_view> label(std::uint32_t index, std::string_view name) const {
    return known(host_->label(handle_, index, str(name)));
  }
  const kvr_blocks& blocks() const { return *host_->blocks(handle_); }
  const kvr_prefix& prefix() const { return *host_->prefix(handle_); }
  // The prompt tokens that a worker would have to compute.
  std::uint32_t uncached_tokens(std::uint32_t index) const {
    return request().prompt_tokens - prefix().cached_tokens[index];
  }
  const kvr_knowledge& knowledge() const { return *host_->knowledge(handle_); }
  const kvr_coverage& coverage() const { return *host_->coverage(handle_); }
  // Null if `index` is not a candidate KDN.
  const kvr_pairs* pairs(std::uint32_t index) const { return host_->pairs(handle_, index); }

  // These six need KVR_NEEDS_MINOR to be 1 or more, except in a stage.
  std::span<const kvr_str> labels(std::string_view name) const {
    return {host_->labels(handle_, str(name)), worker_count()};
  }
  const kvr_eviction& eviction(std::uint32_t index) const { return *host_->eviction(handle_, index); }
  double return_chance(std::uint32_t ending, double idle_s, double within_s) const {
    return host_->return_chance(handle_, ending, idle_s, within_s);
  }
  const kvr_sources& sources() const { return *host_->sources(handle_); }
  // Nothing unless the transfer is possible, and the gate allows it.
  std::optional<kvr_transfer> transfer(std::uint32_t kind, std::uint32_t source, std::uint32_t worker) const {
    const kvr_transfer* found = host_->transfer(handle_, kind, source, worker);
    return found != nullptr && found->allowed != 0 ? std::optional(*found) : std::nullopt;
  }
  // Of the sources that may give `worker` such a transfer, the one with the lowest `score(source)`, or KVR_NONE.
  template <class Score>
  std::uint32_t lowest_source(std::uint32_t kind, std::uint32_t worker, Score score) const {
    const std::uint32_t count = sources().count;
    std::uint32_t best = KVR_NONE;
    for (std::uint32_t seen = 0; seen < count; ++seen) {
      const auto source = static_cast<std::uint32_t>((candidates_->placements + seen) % count);
      if ((best == KVR_NONE || score(source) < score(best)) && transfer(kind, source, worker)) best = source;
    }
    return best;
  }

  double now_s() const { return host_->now_s(host_); }
  std::uint64_t random() const { return host_->random(host_); }
  void log(std::uint32_t level, std::string_view message) const { host_->log(host_, level, str(message)); }

  // The worker with the lowest `score(index)`, or KVR_NONE if there are no workers. Ties go to the fewest requests
  // in flight, and then take turns.
  template <class Score>
  std::uint32_t lowest(Score score) const {
    const std::uint32_t count = worker_count();
    if (count == 0) return KVR_NONE;
    auto best = static_cast<std::uint32_t>(candidates_->placements % count);
    auto best_score = score(best);
    for (std::uint32_t seen = 1, index = best; seen < count; ++seen) {
      if (++index == count) index = 0;
      const auto value = score(index);
      if (value < best_score || (value == best_score && worker(index).inflight < worker(best).inflight)) {
        best = index;
        best_score = value;
      }
    }
    return best;
  }
  // The same, and it shows the scores to the operator.
  template <class Score>
  std::uint32_t best(Score score) const {
    const std::span<double> shown = scores();
    return lowest([&](std::uint32_t i) {
      const auto value = score(i);
      if (!shown.empty()) shown[i] = static_cast<double>(value);
      return value;
    });
  }
  // Empty on a host with ABI 1.0.
  std::span<double> scores() const {
    return host_->abi_minor == 0 ? std::span<double>() : std::span(host_->scores(handle_), worker_count());
  }

  // The table of an extension, whose calls take handle(). Null if the host does not have it.
  template <class Table>
  const Table* extension(std::string_view name) const {
    return host_->abi_minor < 2 ? nullptr : static_cast<const Table*>(host_->extension(str(name)));
  }
  kvr_context* handle() const { return handle_; }

 private:
  static std::optional<std::string_view> known(kvr_str text) {
    return text.data == nullptr ? std::nullopt : std::optional(view(text));
  }

  const kvr_host* host_;
  const kvr_candidates* candidates_;
  kvr_context* handle_;
};

}  // namespace kvr
