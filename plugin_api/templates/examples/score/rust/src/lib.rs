//! Spares the workers that have the label tier: fast, unless they would be much quicker than the others.
mod kvroute;

use kvroute::{Config, Context, Parameter, Plugin, Score};

struct Policy {
    delay_s: f64,
}

impl Plugin for Policy {
    /// Name, default, lowest, highest and description. The host checks the range.
    const PARAMETERS: &'static [Parameter] = &[Parameter::number("delay_s", 0.2, 0.0, 3600.0, "What a fast worker costs")];

    fn new(config: &Config) -> Result<Self, String> {
        Ok(Policy { delay_s: config.number(0) })
    }
}

impl Score for Policy {
    /// The seconds that are added to the delay which the strategy expects on this worker.
    fn score(&mut self, context: &Context, worker: usize) -> f64 {
        if context.label(worker, "tier") == Some("fast") { self.delay_s } else { 0.0 }
    }
}

kvroute::export!(Policy: score, "%NAME%", "Spares the fast workers");
