//! Safe views of what the host passes to a plugin.
use super::abi::*;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::{mem, slice};

/// Empty for a null pointer, which the host may give for an empty array.
pub(super) unsafe fn items<'a, T>(data: *const T, count: usize) -> &'a [T] {
    if data.is_null() { &[] } else { slice::from_raw_parts(data, count) }
}

impl<'a> Str<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Str { data: text.as_ptr(), size: text.len(), life: PhantomData }
    }
    /// `None` where the answer is unknown.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        (!self.data.is_null()).then(|| unsafe { items(self.data, self.size) })
    }
    /// `None` also if it is not UTF-8.
    pub fn text(&self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }
}

/// Methods for the fields that ABI 1.1 has added to a struct. Each gives `None` on an older host.
macro_rules! since_1_1 {
    ($owner:ty: $($field:ident: $item:ty),*) => {
        impl $owner {$(
            pub fn $field(&self) -> Option<$item> {
                (self.struct_size as usize >= mem::size_of::<Self>()).then(|| self.$field)
            }
        )*}
    };
}
since_1_1!(Worker<'_>: idle_step_s: f64, batch_limit: u32, role: u32, added_s: f64);
since_1_1!(Request<'_>: first_try_s: f64, is_behind: u32, waits_for_room: u32, long_conversations: u32);
since_1_1!(Placement: prefill_worker: u32, kv_source: u32);
since_1_1!(Progress<'_>: ending: u32);

/// A worker that could give KV.
pub struct Source<'a> {
    pub worker: &'a Worker<'a>,
    pub cached_tokens: u32,
    pub work_s: f64,
    pub prefill_s: f64,
    pub can_prefill: bool,
}

/// One request, its candidates and the host's services.
pub struct Context<'a> {
    pub(super) host: &'a Host,
    pub(super) candidates: &'a Candidates<'a>,
    pub(super) handle: *mut c_void,
    /// In a stage, LEG_REPLY or LEG_SOURCE.
    pub leg: u32,
}

/// Methods that each give one array of one of the host's answers.
macro_rules! arrays {
    ($($name:ident: [$item:ty; $length:ident] = $question:ident.$field:ident,)*) => {$(
        pub fn $name(&self) -> &[$item] {
            unsafe { items((self.host.$question)(self.handle).$field, self.$length().len()) }
        }
    )*};
}

impl Context<'_> {
    pub fn workers(&self) -> &[&Worker<'_>] {
        unsafe { items(self.candidates.workers, self.candidates.worker_count as usize) }
    }
    pub fn kdns(&self) -> &[&Kdn<'_>] {
        unsafe { items(self.candidates.kdns, self.candidates.kdn_count as usize) }
    }
    pub fn request(&self) -> &Request<'_> {
        (self.host.request)(self.handle)
    }
    pub fn header(&self, name: &str) -> Option<&str> {
        (self.host.header)(self.handle, Str::of(name)).text()
    }
    pub fn label(&self, worker: usize, name: &str) -> Option<&str> {
        (self.host.label)(self.handle, worker as u32, Str::of(name)).text()
    }
    /// The prompt's block hashes, and the tokens in a block.
    pub fn blocks(&self) -> (&[u64], u32) {
        let blocks = (self.host.blocks)(self.handle);
        (unsafe { items(blocks.hashes, blocks.count as usize) }, blocks.block_tokens)
    }
    pub fn knowledge_ids(&self) -> &[Str<'_>] {
        let knowledge = (self.host.knowledge)(self.handle);
        unsafe { items(knowledge.ids.cast(), knowledge.count as usize) }
    }
    arrays! {
        cached_tokens: [u32; workers] = prefix.cached_tokens,
        work_s: [f64; workers] = prefix.work_s,
        prefill_s: [f64; workers] = prefix.prefill_s,
        adapter_resident: [i8; workers] = prefix.adapter_resident,
        sharers: [u32; workers] = prefix.sharers,
        knowledge_keys: [u64; knowledge_ids] = knowledge.keys,
        knowledge_lengths: [u32; knowledge_ids] = knowledge.lengths,
        missing: [u32; kdns] = coverage.missing,
        text_length: [u64; kdns] = coverage.text_length,
        kv_length: [u64; kdns] = coverage.kv_length,
    }
    /// Of one KDN and one worker: the gate's verdict, the KV that may be used, the bandwidth and the latency.
    pub fn pair(&self, kdn: usize, worker: usize) -> Option<(u8, u64, f64, f64)> {
        let pairs = (self.host.pairs)(self.handle, kdn as u32).filter(|_| worker < self.workers().len())?;
        unsafe {
            let link = (*pairs.bandwidth_mbps.add(worker), *pairs.latency_ms.add(worker));
            Some((*pairs.verdict.add(worker), *pairs.kv_length.add(worker), link.0, link.1))
        }
    }
    /// The prompt tokens that a worker would have to compute.
    pub fn uncached_tokens(&self, worker: usize) -> u32 {
        self.request().prompt_tokens - self.cached_tokens()[worker]
    }
    pub fn now_s(&self) -> f64 {
        (self.host.now_s)(self.host)
    }
    pub fn random(&self) -> u64 {
        (self.host.random)(self.host)
    }
    /// The levels are 0 for debug, 1 for info and 2 for a warning.
    pub fn log(&self, level: u32, message: &str) {
        (self.host.log)(self.host, level, Str::of(message))
    }
    /// The worker with the lowest score. Ties go to the fewest requests in flight, and then take turns.
    pub fn lowest(&self, mut score: impl FnMut(usize) -> f64) -> Option<usize> {
        let workers = self.workers();
        let turns = (0..workers.len()).map(|step| (self.candidates.placements as usize + step) % workers.len());
        let ranked = turns.map(|i| (score(i), workers[i].inflight, i));
        ranked.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|best| best.2)
    }
}

/// What ABI 1.1 has added. On an older host, each answer is `None` or empty.
impl Context<'_> {
    fn newer_host(&self) -> Option<&Host> {
        (self.host.abi_minor >= 1).then(|| self.host)
    }
    /// One label of every candidate.
    pub fn labels(&self, name: &str) -> &[Str<'_>] {
        self.newer_host().map_or(&[], |host| unsafe { items((host.labels)(self.handle, Str::of(name)), self.workers().len()) })
    }
    /// Of a worker's cached tokens: those in host memory, those in storage, and whether its events bear them out.
    pub fn tiers(&self, worker: usize) -> Option<(u32, u32, bool)> {
        let prefix = (self.newer_host().filter(|_| worker < self.workers().len())?.prefix)(self.handle);
        unsafe { Some((*prefix.host_tokens.add(worker), *prefix.storage_tokens.add(worker), *prefix.is_exact.add(worker) != 0)) }
    }
    /// What a worker would evict for this prompt, and the tokens that it could not make room for.
    pub fn eviction(&self, worker: usize) -> Option<(Vec<Victim>, u64)> {
        let eviction = (self.newer_host()?.eviction)(self.handle, worker as u32)?;
        let victims = unsafe { items(eviction.victims, eviction.count as usize) };
        Some((victims.iter().map(|victim| Victim { ..*victim }).collect(), eviction.short_tokens))
    }
    pub fn return_chance(&self, ending: u32, idle_s: f64, within_s: f64) -> Option<f64> {
        Some((self.newer_host()?.return_chance)(self.handle, ending, idle_s, within_s))
    }
    pub fn source(&self, index: usize) -> Option<Source<'_>> {
        let all = Some((self.newer_host()?.sources)(self.handle)).filter(|all| index < all.count as usize)?;
        unsafe {
            Some(Source {
                worker: *all.workers.add(index),
                cached_tokens: *all.cached_tokens.add(index),
                work_s: *all.work_s.add(index),
                prefill_s: *all.prefill_s.add(index),
                can_prefill: *all.can_prefill.add(index) != 0,
            })
        }
    }
    /// `None` unless the transfer is possible, and the gate allows it. `kind` is a TRANSFER_ value.
    pub fn transfer(&self, kind: u32, source: usize, worker: usize) -> Option<Transfer> {
        let found = (self.newer_host()?.transfer)(self.handle, kind, source as u32, worker as u32);
        found.filter(|transfer| transfer.allowed != 0).copied()
    }
    /// Shows a worker's score to the operator.
    pub fn show_score(&self, worker: usize, score: f64) {
        if let Some(host) = self.newer_host().filter(|_| worker < self.workers().len()) {
            unsafe { *(host.scores)(self.handle).add(worker) = score }
        }
    }
}
