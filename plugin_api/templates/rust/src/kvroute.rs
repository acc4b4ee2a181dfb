//! kvroute's C ABI for Rust, and a safe wrapper. `kvroute/strategy.h` has the contract and says what each field means.
//! A panic stops here, and the host takes it for an error.
#![allow(dead_code)]

use std::ffi::{c_void, CString};
use std::marker::PhantomData;
use std::os::raw::c_char;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{mem, ptr, slice};

const ABI_MAJOR: u32 = 1;
const ABI_MINOR: u32 = 0;
pub const NONE: u32 = u32::MAX;
pub const NODE_WORKER: u32 = 0;
pub const NODE_KDN: u32 = 1;
pub const OUTCOME_OK: u32 = 1;
pub const OUTCOME_REFUSED: u32 = 2;
pub const OUTCOME_FAILED: u32 = 3;
pub const OUTCOME_CANCELLED: u32 = 4;
pub const AS_TEXT: u32 = 1;
pub const FLAG_SHORTLIST: u32 = 2;

/// Empty for a null pointer, which the host may give for an empty array.
unsafe fn items<'a, T>(data: *const T, count: usize) -> &'a [T] {
    if data.is_null() { &[] } else { slice::from_raw_parts(data, count) }
}

#[repr(C)]
pub struct Str<'a> {
    data: *const u8,
    size: usize,
    life: PhantomData<&'a [u8]>,
}

impl<'a> Str<'a> {
    fn of(text: &'a str) -> Self {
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

#[repr(C)]
struct Writer {
    sink: *mut c_void,
    write: extern "C" fn(*mut c_void, Str),
}

#[repr(C)]
pub struct Node<'a> {
    pub slot: u32,
    pub generation: u32,
    pub id: Str<'a>,
}

#[repr(C)]
pub struct Worker<'a> {
    struct_size: u32,
    pub inflight: u32,
    pub node: Node<'a>,
    pub capacity: u32,
    pub loads_kv: u32,
    pub qps_1m: f64,
    pub gpu_util: f64,
    pub waiting: u32,
    pub active_blocks: u32,
    pub active_tokens: u64,
    pub cache_tokens: u64,
    pub queued_tokens: u64,
    pub queued_s: f64,
    pub backlog_s: f64,
    pub firm_tokens: u64,
    pub firm_s: f64,
    pub overdue_s: f64,
    pub foreign_tokens: u64,
    pub foreign_waiting: u32,
    pub chunk_tokens: u32,
    pub slowness: f64,
    pub step_s: f64,
}

#[repr(C)]
pub struct Kdn<'a> {
    struct_size: u32,
    pub overloaded: u32,
    pub node: Node<'a>,
    pub items: i64,
    pub pending_transfers: i64,
    pub active_transfers: i64,
    pub qps_1m: f64,
    pub network_queue_ms: f64,
}

#[repr(C)]
struct Candidates<'a> {
    struct_size: u32,
    worker_count: u32,
    kdn_count: u32,
    reserved: u32,
    workers: *const &'a Worker<'a>,
    kdns: *const &'a Kdn<'a>,
    placements: u64,
}

#[repr(C)]
pub struct Request<'a> {
    struct_size: u32,
    pub streamed: u32,
    pub attempt: u32,
    pub max_tokens: u32,
    pub model: Str<'a>,
    pub adapter: Str<'a>,
    pub wants_kv: u32,
    pub prompt_tokens: u32,
    pub session: Str<'a>,
    pub waited_s: f64,
    pub tokens_per_unit: f64,
    pub tenant: Str<'a>,
    pub priority: i32,
    reserved: u32,
}

#[repr(C)]
struct Blocks {
    struct_size: u32,
    count: u32,
    hashes: *const u64,
    block_tokens: u32,
    reserved: u32,
}

#[repr(C)]
struct Prefix {
    struct_size: u32,
    reserved: u32,
    cached_tokens: *const u32,
    work_s: *const f64,
    prefill_s: *const f64,
    adapter_resident: *const i8,
    sharers: *const u32,
}

#[repr(C)]
struct Knowledge {
    struct_size: u32,
    count: u32,
    ids: *const c_void,
    keys: *const u64,
    lengths: *const u32,
}

#[repr(C)]
struct Coverage {
    struct_size: u32,
    reserved: u32,
    missing: *const u32,
    text_length: *const u64,
    kv_length: *const u64,
}

#[repr(C)]
struct Pairs {
    struct_size: u32,
    reserved: u32,
    bandwidth_mbps: *const f64,
    latency_ms: *const f64,
    verdict: *const u8,
    kv_length: *const u64,
}

#[repr(C)]
struct Host {
    struct_size: u32,
    abi_minor: u32,
    host_data: *mut c_void,
    now_s: extern "C" fn(&Host) -> f64,
    random: extern "C" fn(&Host) -> u64,
    log: extern "C" fn(&Host, u32, Str),
    request: extern "C" fn(*mut c_void) -> &'static Request<'static>,
    header: extern "C" fn(*mut c_void, Str) -> Str<'static>,
    label: extern "C" fn(*mut c_void, u32, Str) -> Str<'static>,
    knowledge: extern "C" fn(*mut c_void) -> &'static Knowledge,
    coverage: extern "C" fn(*mut c_void) -> &'static Coverage,
    pairs: extern "C" fn(*mut c_void, u32) -> Option<&'static Pairs>,
    blocks: extern "C" fn(*mut c_void) -> &'static Blocks,
    prefix: extern "C" fn(*mut c_void) -> &'static Prefix,
}

#[repr(C)]
pub struct Decision {
    struct_size: u32,
    action: u32,
    worker: u32,
    pub kdn: u32,
    pub word: u64,
    pub priority: f64,
    pub retry_s: f64,
    pub flags: u32,
    reserved: u32,
}

impl Decision {
    /// Sends the request to a worker, or rejects it if there is none.
    pub fn place(worker: Option<usize>) -> Self {
        let (action, worker) = worker.map_or((1, NONE), |index| (0, u32::try_from(index).unwrap_or(NONE)));
        Decision { struct_size: 0, action, worker, kdn: NONE, word: 0, priority: 0.0, retry_s: 0.0, flags: 0, reserved: 0 }
    }
    /// Keeps the request in the host's queue, waiting for a worker. The lowest priority is offered first.
    pub fn defer(worker: usize, priority: f64) -> Self {
        Decision { action: 2, priority, ..Self::place(Some(worker)) }
    }
}

#[repr(C)]
pub struct Placement {
    struct_size: u32,
    pub worker: u32,
    pub kdn: u32,
    reserved: u32,
    pub id: u64,
    pub word: u64,
}

#[repr(C)]
pub struct Progress<'a> {
    struct_size: u32,
    pub outcome: u32,
    pub placement_id: u64,
    pub word: u64,
    pub worker: Node<'a>,
    pub elapsed_s: f64,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub output_tokens: u32,
    reserved: u32,
}

#[repr(C)]
struct Param {
    struct_size: u32,
    kind: u32,
    name: *const c_char,
    description: *const c_char,
    default_number: f64,
    min: f64,
    max: f64,
    default_text: *const c_char,
}

#[repr(C)]
struct RawConfig {
    struct_size: u32,
    reserved: u32,
    json: Str<'static>,
    numbers: *const f64,
    texts: *const Str<'static>,
}

#[repr(C)]
pub struct Descriptor {
    struct_size: u32,
    abi_major: u32,
    abi_minor: u32,
    flags: u32,
    name: *const c_char,
    description: *const c_char,
    params: *const *const Param,
    param_count: u32,
    reserved: u32,
    create: extern "C" fn(&RawConfig, &'static Host, &Writer, *mut *mut c_void) -> i32,
    destroy: extern "C" fn(*mut c_void),
    select: extern "C" fn(*mut c_void, &Candidates, *mut c_void, &mut Decision) -> i32,
    placed: extern "C" fn(*mut c_void, &Candidates, *mut c_void, &Placement),
    first_token: extern "C" fn(*mut c_void, &Progress),
    done: extern "C" fn(*mut c_void, &Progress),
    node_joined: extern "C" fn(*mut c_void, u32, &Node),
    node_left: extern "C" fn(*mut c_void, u32, &Node),
    debug_json: extern "C" fn(*mut c_void, &Writer),
}

pub struct Parameter {
    kind: u32,
    name: &'static str,
    description: &'static str,
    default_min_max: [f64; 3],
    default_text: &'static str,
}

impl Parameter {
    pub const fn number(name: &'static str, default: f64, min: f64, max: f64, description: &'static str) -> Self {
        Parameter { kind: 0, name, description, default_min_max: [default, min, max], default_text: "" }
    }
    pub const fn integer(name: &'static str, default: i64, min: i64, max: i64, description: &'static str) -> Self {
        Parameter { kind: 1, ..Self::number(name, default as f64, min as f64, max as f64, description) }
    }
    pub const fn flag(name: &'static str, default: bool, description: &'static str) -> Self {
        Parameter { kind: 2, ..Self::integer(name, default as i64, 0, 1, description) }
    }
    pub const fn text(name: &'static str, default: &'static str, description: &'static str) -> Self {
        Parameter { kind: 3, default_text: default, ..Self::number(name, 0.0, 0.0, 0.0, description) }
    }
}

/// The checked values, by their position in `PARAMETERS`.
pub struct Config<'a> {
    numbers: &'a [f64],
    texts: &'a [Str<'a>],
}

impl Config<'_> {
    pub fn number(&self, position: usize) -> f64 {
        self.numbers[position]
    }
    pub fn text(&self, position: usize) -> &str {
        self.texts[position].text().unwrap_or("")
    }
}

/// One request, its candidates and the host's services.
pub struct Context<'a> {
    host: &'a Host,
    candidates: &'a Candidates<'a>,
    handle: *mut c_void,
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

/// Calls may come from any thread, and never overlap.
pub trait Strategy: Sized + Send {
    const PARAMETERS: &'static [Parameter] = &[];
    /// FLAG_SHORTLIST, or 0; strategy.h says what it allows.
    const FLAGS: u32 = 0;
    fn new(config: &Config) -> Result<Self, String>;
    fn select(&mut self, context: &Context) -> Decision;
    fn placed(&mut self, _context: &Context, _placement: &Placement) {}
    fn first_token(&mut self, _progress: &Progress) {}
    fn done(&mut self, _progress: &Progress) {}
    fn node_joined(&mut self, _kind: u32, _node: &Node) {}
    fn node_left(&mut self, _kind: u32, _node: &Node) {}
    fn debug_json(&self) -> String {
        String::new()
    }
}

struct Instance<S> {
    host: &'static Host,
    strategy: S,
}

impl<S: Strategy> Instance<S> {
    fn guarded(this: *mut c_void, call: impl FnOnce(&mut S, &'static Host)) -> i32 {
        let this = unsafe { &mut *this.cast::<Self>() };
        i32::from(catch_unwind(AssertUnwindSafe(|| call(&mut this.strategy, this.host))).is_err())
    }
    extern "C" fn create(config: &RawConfig, host: &'static Host, error: &Writer, out: *mut *mut c_void) -> i32 {
        let count = S::PARAMETERS.len();
        let config = unsafe { Config { numbers: items(config.numbers, count), texts: items(config.texts, count) } };
        match catch_unwind(AssertUnwindSafe(|| S::new(&config))).unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(strategy) => unsafe { *out = Box::into_raw(Box::new(Self { host, strategy })).cast() },
            Err(reason) => {
                (error.write)(error.sink, Str::of(&reason));
                return 1;
            }
        }
        0
    }
    extern "C" fn destroy(this: *mut c_void) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(this.cast::<Self>()) })));
    }
    extern "C" fn select(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, out: &mut Decision) -> i32 {
        Self::guarded(this, |s, host| {
            *out = Decision { struct_size: out.struct_size, ..s.select(&Context { host, candidates, handle }) }
        })
    }
    extern "C" fn placed(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, placement: &Placement) {
        Self::guarded(this, |s, host| s.placed(&Context { host, candidates, handle }, placement));
    }
    extern "C" fn first_token(this: *mut c_void, progress: &Progress) {
        Self::guarded(this, |s, _| s.first_token(progress));
    }
    extern "C" fn done(this: *mut c_void, progress: &Progress) {
        Self::guarded(this, |s, _| s.done(progress));
    }
    extern "C" fn node_joined(this: *mut c_void, kind: u32, node: &Node) {
        Self::guarded(this, |s, _| s.node_joined(kind, node));
    }
    extern "C" fn node_left(this: *mut c_void, kind: u32, node: &Node) {
        Self::guarded(this, |s, _| s.node_left(kind, node));
    }
    extern "C" fn debug_json(this: *mut c_void, out: &Writer) {
        Self::guarded(this, |s, _| (out.write)(out.sink, Str::of(&s.debug_json())));
    }
}

/// For `export!`. The host asks once for each load, so the few hundred bytes are never freed.
pub fn describe<S: Strategy>(name: &str, description: &str) -> *const Descriptor {
    let c_text = |text: &str| CString::new(text).map_or(ptr::null(), |text| text.into_raw() as *const c_char);
    let param = |each: &Parameter| {
        let [default_number, min, max] = each.default_min_max;
        let (name, description, default_text) = (c_text(each.name), c_text(each.description), c_text(each.default_text));
        let struct_size = mem::size_of::<Param>() as u32;
        Box::into_raw(Box::new(Param { struct_size, kind: each.kind, name, description, default_number, min, max, default_text }))
            as *const Param
    };
    Box::into_raw(Box::new(Descriptor {
        struct_size: mem::size_of::<Descriptor>() as u32,
        abi_major: ABI_MAJOR,
        abi_minor: ABI_MINOR,
        flags: S::FLAGS,
        name: c_text(name),
        description: c_text(description),
        params: S::PARAMETERS.iter().map(param).collect::<Vec<_>>().leak().as_ptr(),
        param_count: S::PARAMETERS.len() as u32,
        reserved: 0,
        create: Instance::<S>::create,
        destroy: Instance::<S>::destroy,
        select: Instance::<S>::select,
        placed: Instance::<S>::placed,
        first_token: Instance::<S>::first_token,
        done: Instance::<S>::done,
        node_joined: Instance::<S>::node_joined,
        node_left: Instance::<S>::node_left,
        debug_json: Instance::<S>::debug_json,
    }))
}

macro_rules! export {
    ($strategy:ty, $name:expr, $description:expr) => {
        #[no_mangle]
        pub extern "C" fn kvr_strategy_entry(_host_major: u32, _host_minor: u32) -> *const std::ffi::c_void {
            $crate::kvroute::describe::<$strategy>($name, $description).cast()
        }
    };
}
pub(crate) use export;
