//! The constants and structs of `kvroute/strategy.h`, which says what each means. kvroute's tests hold this file
//! against that header. A field that an older host lacks is not public, and is read through a method that checks.
use std::ffi::c_void;
use std::marker::PhantomData;
use std::os::raw::c_char;

pub const ABI_MAJOR: u32 = 1;
pub const ABI_MINOR: u32 = 2;
pub const NONE: u32 = u32::MAX;
pub const OK: i32 = 0;
pub const ERROR: i32 = 1;
pub const NODE_WORKER: u32 = 0;
pub const NODE_KDN: u32 = 1;
pub const ROLE_BOTH: u32 = 0;
pub const ROLE_PREFILL: u32 = 1;
pub const ROLE_DECODE: u32 = 2;
pub const ROLE_DECODE_ONLY: u32 = 3;
pub const ENDING_OTHER: u32 = 0;
pub const ENDING_TOOL_CALL: u32 = 1;
pub const GATE_COMPATIBLE: u32 = 0;
pub const GATE_UNKNOWN: u32 = 1;
pub const GATE_INCOMPATIBLE: u32 = 2;
pub const TRANSFER_SPLIT: u32 = 0;
pub const TRANSFER_PULL: u32 = 1;
pub const LOG_DEBUG: u32 = 0;
pub const LOG_INFO: u32 = 1;
pub const LOG_WARN: u32 = 2;
pub const LOG_FAULT: u32 = 3;
pub const PLACE: u32 = 0;
pub const REJECT: u32 = 1;
pub const DEFER: u32 = 2;
pub const WAIT_FOR_ROOM: u32 = 3;
pub const AS_TEXT: u32 = 1;
pub const WHOLE: u32 = 2;
pub const OUTCOME_RUNNING: u32 = 0;
pub const OUTCOME_OK: u32 = 1;
pub const OUTCOME_REFUSED: u32 = 2;
pub const OUTCOME_FAILED: u32 = 3;
pub const OUTCOME_CANCELLED: u32 = 4;
pub const LEG_REPLY: u32 = 0;
pub const LEG_SOURCE: u32 = 1;
pub const PARAM_NUMBER: u32 = 0;
pub const PARAM_INTEGER: u32 = 1;
pub const PARAM_FLAG: u32 = 2;
pub const PARAM_TEXT: u32 = 3;
pub const PARAM_LIST: u32 = 4;
pub const FLAG_OPEN_CONFIG: u32 = 1;
pub const FLAG_SHORTLIST: u32 = 2;
pub const FLAG_ADDS_DELAY: u32 = 4;

pub type Hook<Answer> = extern "C" fn(*mut c_void, &Candidates, *mut c_void, *mut Answer) -> i32;

#[repr(C)]
pub struct Str<'a> {
    pub(super) data: *const u8,
    pub(super) size: usize,
    pub(super) life: PhantomData<&'a [u8]>,
}

#[repr(C)]
pub struct Writer {
    pub(super) sink: *mut c_void,
    pub(super) write: extern "C" fn(*mut c_void, Str),
}

#[repr(C)]
pub struct Node<'a> {
    pub slot: u32,
    pub generation: u32,
    pub id: Str<'a>,
}

#[repr(C)]
pub struct Worker<'a> {
    pub(super) struct_size: u32,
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
    // Since 1.1.
    pub(super) idle_step_s: f64,
    pub(super) batch_limit: u32,
    pub(super) role: u32,
    pub(super) added_s: f64,
}

#[repr(C)]
pub struct Kdn<'a> {
    pub(super) struct_size: u32,
    pub overloaded: u32,
    pub node: Node<'a>,
    pub items: i64,
    pub pending_transfers: i64,
    pub active_transfers: i64,
    pub qps_1m: f64,
    pub network_queue_ms: f64,
}

#[repr(C)]
pub struct Candidates<'a> {
    pub(super) struct_size: u32,
    pub(super) worker_count: u32,
    pub(super) kdn_count: u32,
    pub(super) reserved: u32,
    pub(super) workers: *const &'a Worker<'a>,
    pub(super) kdns: *const &'a Kdn<'a>,
    pub(super) placements: u64,
}

#[repr(C)]
pub struct Request<'a> {
    pub(super) struct_size: u32,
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
    pub(super) reserved: u32,
    // Since 1.1.
    pub(super) first_try_s: f64,
    pub(super) is_behind: u32,
    pub(super) waits_for_room: u32,
    pub(super) long_conversations: u32,
    pub(super) reserved2: u32,
}

#[repr(C)]
pub struct Blocks {
    pub(super) struct_size: u32,
    pub(super) count: u32,
    pub(super) hashes: *const u64,
    pub(super) block_tokens: u32,
    pub(super) reserved: u32,
}

#[repr(C)]
pub struct Prefix {
    pub(super) struct_size: u32,
    pub(super) reserved: u32,
    pub(super) cached_tokens: *const u32,
    pub(super) work_s: *const f64,
    pub(super) prefill_s: *const f64,
    pub(super) adapter_resident: *const i8,
    pub(super) sharers: *const u32,
    // Since 1.1.
    pub(super) host_tokens: *const u32,
    pub(super) storage_tokens: *const u32,
    pub(super) is_exact: *const u8,
}

#[repr(C)]
pub struct Knowledge {
    pub(super) struct_size: u32,
    pub(super) count: u32,
    pub(super) ids: *const c_void,
    pub(super) keys: *const u64,
    pub(super) lengths: *const u32,
}

#[repr(C)]
pub struct Coverage {
    pub(super) struct_size: u32,
    pub(super) reserved: u32,
    pub(super) missing: *const u32,
    pub(super) text_length: *const u64,
    pub(super) kv_length: *const u64,
}

#[repr(C)]
pub struct Pairs {
    pub(super) struct_size: u32,
    pub(super) reserved: u32,
    pub(super) bandwidth_mbps: *const f64,
    pub(super) latency_ms: *const f64,
    pub(super) verdict: *const u8,
    pub(super) kv_length: *const u64,
}

#[repr(C)]
pub struct Host {
    pub(super) struct_size: u32,
    pub(super) abi_minor: u32,
    pub(super) host_data: *mut c_void,
    pub(super) now_s: extern "C" fn(&Host) -> f64,
    pub(super) random: extern "C" fn(&Host) -> u64,
    pub(super) log: extern "C" fn(&Host, u32, Str),
    pub(super) request: extern "C" fn(*mut c_void) -> &'static Request<'static>,
    pub(super) header: extern "C" fn(*mut c_void, Str) -> Str<'static>,
    pub(super) label: extern "C" fn(*mut c_void, u32, Str) -> Str<'static>,
    pub(super) knowledge: extern "C" fn(*mut c_void) -> &'static Knowledge,
    pub(super) coverage: extern "C" fn(*mut c_void) -> &'static Coverage,
    pub(super) pairs: extern "C" fn(*mut c_void, u32) -> Option<&'static Pairs>,
    pub(super) blocks: extern "C" fn(*mut c_void) -> &'static Blocks,
    pub(super) prefix: extern "C" fn(*mut c_void) -> &'static Prefix,
    // Since 1.1.
    pub(super) eviction: extern "C" fn(*mut c_void, u32) -> Option<&'static Eviction>,
    pub(super) return_chance: extern "C" fn(*mut c_void, u32, f64, f64) -> f64,
    pub(super) sources: extern "C" fn(*mut c_void) -> &'static Sources<'static>,
    pub(super) transfer: extern "C" fn(*mut c_void, u32, u32, u32) -> Option<&'static Transfer>,
    pub(super) scores: extern "C" fn(*mut c_void) -> *mut f64,
    pub(super) labels: extern "C" fn(*mut c_void, Str) -> *const Str<'static>,
    // Since 1.2.
    pub(super) extension: extern "C" fn(Str) -> *const c_void,
}

#[repr(C)]
pub struct Decision {
    pub(super) struct_size: u32,
    pub(super) action: u32,
    pub(super) worker: u32,
    pub kdn: u32,
    pub word: u64,
    pub priority: f64,
    pub retry_s: f64,
    pub flags: u32,
    pub(super) reserved: u32,
    // Since 1.1.
    pub prefill_worker: u32,
    pub kv_source: u32,
}

#[repr(C)]
pub struct Placement {
    pub(super) struct_size: u32,
    pub worker: u32,
    pub kdn: u32,
    pub(super) reserved: u32,
    pub id: u64,
    pub word: u64,
    // Since 1.1.
    pub(super) prefill_worker: u32,
    pub(super) kv_source: u32,
}

#[repr(C)]
pub struct Progress<'a> {
    pub(super) struct_size: u32,
    pub outcome: u32,
    pub placement_id: u64,
    pub word: u64,
    pub worker: Node<'a>,
    pub elapsed_s: f64,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub output_tokens: u32,
    pub(super) reserved: u32,
    // Since 1.1.
    pub(super) ending: u32,
    pub(super) reserved_too: u32,
}

#[repr(C)]
pub struct Param {
    pub(super) struct_size: u32,
    pub(super) r#type: u32,
    pub(super) name: *const c_char,
    pub(super) description: *const c_char,
    pub(super) default_number: f64,
    pub(super) min: f64,
    pub(super) max: f64,
    pub(super) default_text: *const c_char,
}

#[repr(C)]
pub struct Config {
    pub(super) struct_size: u32,
    pub(super) reserved: u32,
    pub(super) json: Str<'static>,
    pub(super) numbers: *const f64,
    pub(super) texts: *const Str<'static>,
    pub(super) descriptor: *const Strategy,
}

#[repr(C)]
pub struct Strategy {
    pub(super) struct_size: u32,
    pub(super) abi_major: u32,
    pub(super) abi_minor: u32,
    pub(super) flags: u32,
    pub(super) name: *const c_char,
    pub(super) description: *const c_char,
    pub(super) params: *const *const Param,
    pub(super) param_count: u32,
    pub(super) reserved: u32,
    pub(super) create: extern "C" fn(&Config, &'static Host, &Writer, *mut *mut c_void) -> i32,
    pub(super) destroy: extern "C" fn(*mut c_void),
    pub(super) select: Option<Hook<Decision>>,
    pub(super) placed: extern "C" fn(*mut c_void, &Candidates, *mut c_void, &Placement),
    pub(super) first_token: extern "C" fn(*mut c_void, &Progress),
    pub(super) done: extern "C" fn(*mut c_void, &Progress),
    pub(super) node_joined: extern "C" fn(*mut c_void, u32, &Node),
    pub(super) node_left: extern "C" fn(*mut c_void, u32, &Node),
    pub(super) debug_json: extern "C" fn(*mut c_void, &Writer),
    // Since 1.1.
    pub(super) filter: Option<Hook<Filtering>>,
    pub(super) score: Option<Hook<Scoring>>,
}

// The rest is since 1.1.

#[repr(C)]
pub struct Victim {
    pub tokens: u32,
    pub ending: u32,
    pub idle_s: f64,
}

#[repr(C)]
pub struct Eviction {
    pub(super) struct_size: u32,
    pub(super) count: u32,
    pub(super) victims: *const Victim,
    pub(super) short_tokens: u64,
}

#[repr(C)]
pub struct Sources<'a> {
    pub(super) struct_size: u32,
    pub(super) count: u32,
    pub(super) workers: *const &'a Worker<'a>,
    pub(super) cached_tokens: *const u32,
    pub(super) work_s: *const f64,
    pub(super) prefill_s: *const f64,
    pub(super) can_prefill: *const u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Transfer {
    pub(super) struct_size: u32,
    pub allowed: u32,
    pub verdict: u32,
    pub tokens: u32,
    pub wait_s: f64,
    pub seconds: f64,
    pub work_s: f64,
    pub prefill_s: f64,
}

#[repr(C)]
pub struct Filtering {
    pub(super) struct_size: u32,
    pub(super) leg: u32,
    pub(super) keep: *mut u8,
    pub(super) if_none: u32,
    pub(super) reserved: u32,
}

#[repr(C)]
pub struct Scoring {
    pub(super) struct_size: u32,
    pub(super) leg: u32,
    pub(super) delay_s: *mut f64,
}
