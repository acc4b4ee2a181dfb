// Favours the workers whose label matches a header of the request, such as those in the caller's zone. The others
// count as slower by a fixed time, so they still get a request that they would serve that much sooner.
#include "kvroute/strategy.hpp"

namespace {

struct Prefer {
  std::string label = "zone";
  std::string header = "x-zone";
  std::string value;
  double delay_ms = 200;

  void parameters(kvr::Parameters& p) {
    p.text("label", label, "The workers' label");
    p.text("header", header, "The header that says which value of it is preferred");
    p.text("value", value, "The preferred value for a request without that header; empty for none");
    p.number("delay_ms", delay_ms, 0, 1e9, "What any other worker costs");
  }

  void score(const kvr::Context& context, kvr_scoring& scoring) const {
    const std::span<const kvr_str> values = context.labels(label);
    const std::string_view wanted = header.empty() ? value : context.header(header).value_or(value);
    if (wanted.empty()) return;
    const double delay_s = delay_ms / 1e3;
    for (std::uint32_t i = 0; i < values.size(); ++i) scoring.delay_s[i] = kvr::equals(values[i], wanted) ? 0 : delay_s;
  }
};

}  // namespace

KVR_STAGE(Prefer, "prefer", "Favours the workers whose label matches a header")
