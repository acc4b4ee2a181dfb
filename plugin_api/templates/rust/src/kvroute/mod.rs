//! A safe wrapper of kvroute's C ABI. `kvroute/strategy.h` has the contract and says what each field means.
//! A panic stops here, and the host takes it for an error.
#![allow(dead_code, unused_imports)]

mod abi;
mod context;

pub use abi::*;
pub use context::{Context, Source};

use context::items;
use std::ffi::{c_void, CString};
use std::os::raw::c_char;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{mem, ptr};

impl Decision {
    /// Sends the request to a worker, or rejects it if there is none.
    pub fn place(worker: Option<usize>) -> Self {
        let (action, worker) = worker.map_or((REJECT, NONE), |index| (PLACE, u32::try_from(index).unwrap_or(NONE)));
        Decision {
            struct_size: 0,
            action,
            worker,
            kdn: NONE,
            word: 0,
            priority: 0.0,
            retry_s: 0.0,
            flags: 0,
            reserved: 0,
            prefill_worker: NONE,
            kv_source: NONE,
        }
    }
    /// Keeps the request in the host's queue, waiting for a worker. The lowest priority is offered first.
    pub fn defer(worker: usize, priority: f64) -> Self {
        Decision { action: DEFER, priority, ..Self::place(Some(worker)) }
    }
    /// The same, but the request is never forced onto the worker.
    pub fn wait_for_room(worker: usize, priority: f64) -> Self {
        Decision { action: WAIT_FOR_ROOM, ..Self::defer(worker, priority) }
    }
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
        Parameter { kind: PARAM_NUMBER, name, description, default_min_max: [default, min, max], default_text: "" }
    }
    pub const fn integer(name: &'static str, default: i64, min: i64, max: i64, description: &'static str) -> Self {
        Parameter { kind: PARAM_INTEGER, ..Self::number(name, default as f64, min as f64, max as f64, description) }
    }
    pub const fn flag(name: &'static str, default: bool, description: &'static str) -> Self {
        Parameter { kind: PARAM_FLAG, ..Self::integer(name, default as i64, 0, 1, description) }
    }
    pub const fn text(name: &'static str, default: &'static str, description: &'static str) -> Self {
        Parameter { kind: PARAM_TEXT, default_text: default, ..Self::number(name, 0.0, 0.0, 0.0, description) }
    }
    /// Its default is empty, and its items are the lines of its text.
    pub const fn list(name: &'static str, description: &'static str) -> Self {
        Parameter { kind: PARAM_LIST, ..Self::text(name, "", description) }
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

/// What strategies and stages have in common. Calls may come from any thread, and never overlap.
pub trait Plugin: Sized + Send {
    const PARAMETERS: &'static [Parameter] = &[];
    /// FLAG_ values; strategy.h says what each means.
    const FLAGS: u32 = 0;
    /// Make it 1 in a strategy that waits for room, or that says where KV is to come from.
    const NEEDS_MINOR: u32 = 0;
    fn new(config: &Config) -> Result<Self, String>;
    fn placed(&mut self, _context: &Context, _placement: &Placement) {}
    fn first_token(&mut self, _progress: &Progress) {}
    fn done(&mut self, _progress: &Progress) {}
    fn node_joined(&mut self, _kind: u32, _node: &Node) {}
    fn node_left(&mut self, _kind: u32, _node: &Node) {}
    fn debug_json(&self) -> String {
        String::new()
    }
}

pub trait Strategy: Plugin {
    fn select(&mut self, context: &Context) -> Decision;
}

pub trait Filter: Plugin {
    fn filter(&mut self, context: &Context, worker: usize) -> bool;
    /// DEFER or REJECT, for a request that is left no worker.
    fn if_none(&mut self, _context: &Context) -> u32 {
        DEFER
    }
}

pub trait Score: Plugin {
    /// In seconds.
    fn score(&mut self, context: &Context, worker: usize) -> f64;
}

struct Instance<S> {
    host: &'static Host,
    strategy: S,
}

impl<S: Plugin> Instance<S> {
    fn guarded(this: *mut c_void, call: impl FnOnce(&mut S, &'static Host)) -> i32 {
        let this = unsafe { &mut *this.cast::<Self>() };
        i32::from(catch_unwind(AssertUnwindSafe(|| call(&mut this.strategy, this.host))).is_err())
    }
    extern "C" fn create(config: &abi::Config, host: &'static Host, error: &Writer, out: *mut *mut c_void) -> i32 {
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
    extern "C" fn placed(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, placement: &Placement) {
        Self::guarded(this, |s, host| s.placed(&Context { host, candidates, handle, leg: LEG_REPLY }, placement));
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

/// For `export!`, which calls the one of each name that it is given.
pub mod hooks {
    use super::*;

    pub fn select<S: Strategy>(table: &mut abi::Strategy) {
        extern "C" fn call<S: Strategy>(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, out: *mut Decision) -> i32 {
            Instance::<S>::guarded(this, |s, host| {
                // An older host's struct is shorter.
                let struct_size = unsafe { (*out).struct_size };
                let decision = Decision { struct_size, ..s.select(&Context { host, candidates, handle, leg: LEG_REPLY }) };
                let size = mem::size_of::<Decision>().min(struct_size as usize);
                unsafe { ptr::copy_nonoverlapping((&decision as *const Decision).cast::<u8>(), out.cast(), size) }
            })
        }
        table.select = Some(call::<S>);
    }

    pub fn filter<S: Filter>(table: &mut abi::Strategy) {
        extern "C" fn call<S: Filter>(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, out: *mut Filtering) -> i32 {
            Instance::<S>::guarded(this, |s, host| {
                let out = unsafe { &mut *out };
                let context = Context { host, candidates, handle, leg: out.leg };
                for worker in 0..context.workers().len() {
                    let keep = s.filter(&context, worker);
                    unsafe { *out.keep.add(worker) = u8::from(keep) }
                }
                out.if_none = s.if_none(&context);
            })
        }
        table.filter = Some(call::<S>);
        table.abi_minor = 1;
    }

    pub fn score<S: Score>(table: &mut abi::Strategy) {
        extern "C" fn call<S: Score>(this: *mut c_void, candidates: &Candidates, handle: *mut c_void, out: *mut Scoring) -> i32 {
            Instance::<S>::guarded(this, |s, host| {
                let out = unsafe { &*out };
                let context = Context { host, candidates, handle, leg: out.leg };
                for worker in 0..context.workers().len() {
                    let delay_s = s.score(&context, worker);
                    unsafe { *out.delay_s.add(worker) = delay_s }
                }
            })
        }
        table.score = Some(call::<S>);
        table.abi_minor = 1;
    }
}

/// For `export!`. The host asks once for each load, so the few hundred bytes are never freed.
pub fn describe<S: Plugin>(name: &str, description: &str) -> &'static mut abi::Strategy {
    let c_text = |text: &str| CString::new(text).map_or(ptr::null(), |text| text.into_raw() as *const c_char);
    let param = |each: &Parameter| {
        let [default_number, min, max] = each.default_min_max;
        let (name, description, default_text) = (c_text(each.name), c_text(each.description), c_text(each.default_text));
        let struct_size = mem::size_of::<Param>() as u32;
        Box::into_raw(Box::new(Param { struct_size, r#type: each.kind, name, description, default_number, min, max, default_text }))
            as *const Param
    };
    Box::leak(Box::new(abi::Strategy {
        struct_size: mem::size_of::<abi::Strategy>() as u32,
        abi_major: ABI_MAJOR,
        abi_minor: S::NEEDS_MINOR.max(S::PARAMETERS.iter().any(|each| each.kind == PARAM_LIST).into()),
        flags: S::FLAGS,
        name: c_text(name),
        description: c_text(description),
        params: S::PARAMETERS.iter().map(param).collect::<Vec<_>>().leak().as_ptr(),
        param_count: S::PARAMETERS.len() as u32,
        reserved: 0,
        create: Instance::<S>::create,
        destroy: Instance::<S>::destroy,
        select: None,
        placed: Instance::<S>::placed,
        first_token: Instance::<S>::first_token,
        done: Instance::<S>::done,
        node_joined: Instance::<S>::node_joined,
        node_left: Instance::<S>::node_left,
        debug_json: Instance::<S>::debug_json,
        filter: None,
        score: None,
    }))
}

/// `export!(Type: select, "name", "description")`. A stage has `filter`, `score` or `filter + score` for `select`.
macro_rules! export {
    ($plugin:ty: $hook:ident $(+ $more:ident)*, $name:expr, $description:expr) => {
        #[no_mangle]
        pub extern "C" fn kvr_strategy_entry(_host_major: u32, _host_minor: u32) -> *const std::ffi::c_void {
            let table = $crate::kvroute::describe::<$plugin>($name, $description);
            $crate::kvroute::hooks::$hook::<$plugin>(table);
            $($crate::kvroute::hooks::$more::<$plugin>(table);)*
            (table as *const _ as *const u8).cast()
        }
    };
}
pub(crate) use export;
