// Session stickiness, as most balancers offer it: a new session goes to the worker with the fewest requests in flight,
// and stays there. O(workers) per pick. It needs a session header, and knows nothing of what is still cached.
#include <deque>
#include <unordered_map>

#include "kvroute/strategy.hpp"

namespace {

struct Sticky {
  static constexpr std::size_t kRemembered = 30'000;  // The sessions that began last.

  std::int64_t max_lead = 0;
  std::unordered_map<std::size_t, std::uint32_t> homes;  // Slots, by a hash of the session.
  std::deque<std::size_t> by_age;

  void parameters(kvr::Parameters& p) {
    p.integer("max_lead", max_lead, 0, 1e9,
              "A session moves if its worker has this many more in flight than another; 0 for never");
  }

  static std::size_t key_of(const kvr::Context& context) {
    return std::hash<std::string_view>()(kvr::view(context.request().session));
  }

  kvr::Decision select(const kvr::Context& context) const {
    const std::uint32_t least = context.lowest([&](std::uint32_t i) { return context.worker(i).inflight; });
    const auto home = homes.find(key_of(context));
    for (std::uint32_t i = 0; home != homes.end() && i < context.worker_count(); ++i) {
      const bool is_far_ahead =
          max_lead != 0 && context.worker(i).inflight >= context.worker(least).inflight + max_lead;
      if (context.worker(i).node.slot == home->second && !is_far_ahead) return kvr::place(i);
    }
    return kvr::place(least);
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    if (context.request().session.size == 0) return;
    if (homes.insert_or_assign(key_of(context), context.worker(placement.worker).node.slot).second)
      by_age.push_back(key_of(context));
    if (by_age.size() <= kRemembered) return;
    homes.erase(by_age.front());
    by_age.pop_front();
  }
};

}  // namespace

KVR_STRATEGY(Sticky, "sticky", "Each session stays on the worker that was least busy when it began")
