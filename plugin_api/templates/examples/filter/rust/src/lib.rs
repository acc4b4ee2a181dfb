//! Only the tenant gold may use the workers that have the label tier: fast.
mod kvroute;

use kvroute::{Config, Context, Filter, Plugin};

struct Policy;

impl Plugin for Policy {
    fn new(_config: &Config) -> Result<Self, String> { Ok(Policy) }
}

impl Filter for Policy {
    /// Whether this request may use this worker. If it may use none, it waits.
    fn filter(&mut self, context: &Context, worker: usize) -> bool {
        context.label(worker, "tier") != Some("fast") || context.request().tenant.text() == Some("gold")
    }
}

kvroute::export!(Policy: filter, "%NAME%", "Keeps the fast workers for the tenant gold");
