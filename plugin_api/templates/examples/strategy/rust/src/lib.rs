//! Sends each request to the worker with the least to do before its first token: the prompt tokens that are queued
//! there, those of this prompt that its cache lacks, and a price for each request in flight.
mod kvroute;

use kvroute::{Context, Decision, Parameter, Placement, Plugin, Strategy};

struct Policy {
    inflight_tokens: f64,
    placed: u64,
}

impl Plugin for Policy {
    /// Name, default, lowest, highest and description. The host checks the range.
    const PARAMETERS: &'static [Parameter] =
        &[Parameter::number("inflight_tokens", 100.0, 0.0, 1e6, "What a request in flight costs, in prompt tokens")];

    fn new(config: &kvroute::Config) -> Result<Self, String> {
        Ok(Policy { inflight_tokens: config.number(0), placed: 0 })
    }

    /// Optional. Commits: cursors and affinities move here.
    fn placed(&mut self, _context: &Context, _placement: &Placement) {
        self.placed += 1;
    }

    /// Optional. Shown at /debug/strategy.
    fn debug_json(&self) -> String {
        format!(r#"{{"placed":{}}}"#, self.placed)
    }
}

impl Strategy for Policy {
    /// Proposes. It may be asked about one request several times, so it changes nothing.
    fn select(&mut self, context: &Context) -> Decision {
        Decision::place(context.lowest(|i| {
            let worker = context.workers()[i];
            let tokens = worker.queued_tokens + u64::from(context.uncached_tokens(i));
            tokens as f64 + self.inflight_tokens * f64::from(worker.inflight)
        }))
    }
}

kvroute::export!(Policy: select, "%NAME%", "The least work ahead of the first token");
