// Allows only the workers that have a label, such as those in one region. Its value is fixed, or comes from a header.
// With neither, any value will do.
#include "kvroute/strategy.hpp"

namespace {

struct Require {
  std::string label = "zone";
  std::string header;
  std::string value;
  std::vector<std::string> tenants;
  bool waits = false;

  void parameters(kvr::Parameters& p) {
    p.text("label", label, "The label that a worker must have");
    p.text("header", header, "A header that says which value it must have; empty for none");
    p.text("value", value, "The value for a request without that header; empty for any");
    p.list("tenants", tenants, "Whom it applies to; empty for everyone");
    p.flag("wait", waits, "Whether a request waits for such a worker, in place of getting 503 at once");
  }

  void filter(const kvr::Context& context, kvr_filtering& filtering) const {
    if (!tenants.empty() && std::ranges::find(tenants, context.tenant()) == tenants.end()) return;
    const std::string_view sent = header.empty() ? "" : context.header(header).value_or("");
    const std::string_view wanted = sent.empty() ? value : sent;
    const std::span<const kvr_str> values = context.labels(label);
    for (std::uint32_t i = 0; i < values.size(); ++i)
      filtering.keep[i] = (wanted.empty() ? values[i].data != nullptr : kvr::equals(values[i], wanted)) ? 1 : 0;
    filtering.if_none = waits ? KVR_DEFER : KVR_REJECT;
  }
};

}  // namespace

KVR_STAGE(Require, "require", "Allows only the workers that have a label")
