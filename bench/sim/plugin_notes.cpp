#include "bench/sim/plugin_notes.hpp"

#include "base/text.hpp"

namespace kvroute::bench {

std::set<std::string> notes_on_plugins(const Router& router, const Catalog& catalog, const Senders& senders) {
  std::set<std::string> notes;
  for (const std::string& label : router.missing_labels()) {
    notes.insert(
        fmt::format("A plugin asked for the label {}, which no worker has. Give --config a file whose workers have it.",
                    printable(label)));
  }
  // The host cannot see which fields of a request a plugin reads, and no shipped strategy reads the tenant.
  bool may_read_tenants = false;
  for (const std::unique_ptr<Pool>& pool : router.pools().all()) {
    const Strategy& strategy = *pool->strategy();
    may_read_tenants |= !pool->stages.empty() || !catalog.is_shipped(strategy.picker().library().file().path());
    for (const std::unique_ptr<Plugin>& plugin : strategy.plugins()) {
      if (plugin->faults().count() != 0)
        notes.insert(fmt::format("The last fault of {}: {}", plugin->name(), plugin->faults().last()));
    }
    for (std::size_t i = 0; i < pool->stages.size(); ++i) {
      if (pool->stages[i].runs != 0 && pool->stages[i].effects == 0 && strategy.stage(i).faults().count() == 0)
        notes.insert(fmt::format("The stage {} treated all workers alike for every request, so it changed nothing.",
                                 strategy.stage(i).name()));
    }
  }
  if (may_read_tenants && senders.tenants().size() == 1 && senders.tenants().contains(""))
    notes.insert(
        "No request has a tenant, so a plugin that reads one sees none. Record traffic with tenants in the config, "
        "or give --config a file that lists them.");
  return notes;
}

}  // namespace kvroute::bench
