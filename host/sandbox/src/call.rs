//! One call into a plugin: a fresh instance, its limits, and the words for how it went wrong.

pub mod compiled;
pub mod imports;
pub mod requests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use wasm_ccm_base::text::printable;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_config::limits::Limits;
use wasm_ccm_config::units::size_text;
use wasm_ccm_contract::Access;
use wasm_ccm_contract::buffers::{Buffers, Held};
use wasm_ccm_contract::{ConfigFiles, Failure, Pairs};
use wasmtime::component::{Instance, ResourceTable};
use wasmtime::{Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use self::compiled::{Compiled, Interfaces};
use self::requests::Egress;
use crate::clock::Clock;
use crate::environment::Variables;
use crate::exceeded::Exceeded;
use crate::lists::{Pages, Pauses};
use crate::log::{CallLog, PluginLog};
use crate::memory::{Meter, Pool};
use crate::scheduler::{Priority, Queue, Stopwatch};
use crate::secrets::Files;
use crate::shared::{Cache, Caller, Locks};
use crate::wasmtime_config::STACK_LIMIT;

/// WASI streams, timers and the like that one call may hold.
const HANDLE_LIMIT: usize = 1024;
const RANDOM_BYTES_LIMIT: u64 = 64 << 10;

/// What the operator has set for a plugin.
#[derive(Clone)]
pub struct Inputs {
    pub name: String,
    pub config: String,
    /// For `settings.options`; `plugin-name` is added.
    pub options: Pairs,
    pub grant: Arc<Grant>,
    pub files: Arc<dyn ConfigFiles>,
}

/// What all calls of one plugin version have in common.
pub struct Version {
    pub compiled: Compiled,
    pub name: String,
    pub grant: Arc<Grant>,
    /// Without its secrets.
    pub config: String,
    pub files: Files,
    pub config_json: OnceLock<Result<String, String>>,
    pub options: Pairs,
    pub variables: Variables,
    pub limits: Limits,
    pub cache: Mutex<Cache>,
    pub locks: Locks,
    pub clock: Mutex<Clock>,
    pub skips_sleep: AtomicBool,
    /// Requests, and replies that have arrived. The endpoints count those still on their way.
    pub buffers: Buffers,
    pub paused_lists: Pauses,
    log: Arc<PluginLog>,
    memory: Pool,
    queue: Queue,
}

/// The host's side of one instance.
pub struct Call {
    pub version: Arc<Version>,
    pub egress: Option<Egress>,
    pub stopwatch: Arc<Stopwatch>,
    pub caller: Caller,
    pub requests: usize,
    pub pages: Pages,
    /// They count until the next request, since handing them over may have to wait for memory.
    pub last_replies: Vec<Held>,
    pub locks: HashMap<String, OwnedMutexGuard<()>>,
    pub log: CallLog,
    meter: Meter,
    wasi: WasiCtx,
    handles: ResourceTable,
}

/// What to do with an instance.
pub trait Body<T>:
    for<'a> FnOnce(
        &'a mut Store<Call>,
        Instance,
        &'a Interfaces,
    ) -> BoxFuture<'a, wasmtime::Result<T>>
    + Send
    + 'static
{
}

impl<T, F> Body<T> for F where
    F: for<'a> FnOnce(
            &'a mut Store<Call>,
            Instance,
            &'a Interfaces,
        ) -> BoxFuture<'a, wasmtime::Result<T>>
        + Send
        + 'static
{
}

impl Version {
    pub fn new(
        compiled: &Compiled,
        inputs: &Inputs,
        config: &str,
        variables: Variables,
    ) -> Arc<Self> {
        let limits = inputs.grant.limits.clone();
        let name = ("plugin-name".to_owned(), inputs.name.clone());
        let others = inputs.options.iter().filter(|(key, _)| *key != name.0).cloned();
        Arc::new(Self {
            compiled: compiled.clone(),
            name: inputs.name.clone(),
            grant: inputs.grant.clone(),
            config: config.to_owned(),
            files: Files::default(),
            config_json: OnceLock::new(),
            options: others.chain([name.clone()]).collect(),
            variables,
            cache: Mutex::new(Cache::new(limits.cache_size)),
            locks: Locks::default(),
            clock: Mutex::default(),
            skips_sleep: AtomicBool::new(false),
            buffers: Buffers::new(limits.memory.saturating_mul(2)),
            paused_lists: Pauses::default(),
            log: PluginLog::new(&inputs.name, limits.log_lines),
            memory: Pool::new(limits.memory),
            queue: Queue::default(),
            limits,
        })
    }

    /// Runs `body` in a task of its own, which ends when the returned future is dropped.
    pub async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        function: &'static str,
        egress: Option<Egress>,
        body: impl Body<T>,
    ) -> Result<T, Failure> {
        let fence = match &egress {
            Some(Egress { access: Access::Write(fence), .. }) => Some(fence.clone()),
            _ => None,
        };
        let run =
            wasm_ccm_base::health::panics::contained(self.clone().run(function, egress, body));
        let task = tokio::spawn(async move {
            let Some(fence) = fence else { return run.await };
            fence.guard(run).await.map_err(|fenced| Failure::retryable(fenced.to_string()))?
        });
        tokio_util::task::AbortOnDropHandle::new(task)
            .await
            .map_err(|error| Failure::retryable(format!("`{function}` was cut short: {error}")))?
    }

    async fn run<T>(
        self: Arc<Self>,
        function: &'static str,
        egress: Option<Egress>,
        body: impl Body<T>,
    ) -> Result<T, Failure> {
        let linked = &self.compiled.0;
        // The functions that reach no endpoint are those that are called once for each version.
        let priority = if egress.is_some() { Priority::Serving } else { Priority::Loading };
        let mut store = self.new_store(egress);
        let stopwatch = store.data().stopwatch.clone();
        let work = async {
            let instance = linked.template.instantiate_async(&mut store).await?;
            body(&mut store, instance, &linked.interfaces).await
        };
        match linked.scheduler.run(&self.queue, priority, &stopwatch, work).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => Err(self.explain(function, &error, store.data())),
            Err(limit) => Err(self.over(function, limit, store.data())),
        }
    }

    fn new_store(self: &Arc<Self>, egress: Option<Egress>) -> Store<Call> {
        let log = CallLog::new(self.log.clone());
        let wasi = WasiCtx::builder()
            .stdout(log.clone())
            .stderr(log.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(RANDOM_BYTES_LIMIT)
            .build();
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(HANDLE_LIMIT);
        let call = Call {
            version: self.clone(),
            stopwatch: Stopwatch::new(self.limits.deadline),
            caller: Caller::new(egress.as_ref().map(|egress| egress.cache).unwrap_or_default()),
            egress,
            requests: 0,
            pages: Pages::default(),
            last_replies: Vec::new(),
            locks: HashMap::new(),
            log,
            meter: self.memory.meter(),
            wasi,
            handles,
        };
        let mut store = Store::new(self.compiled.0.template.engine(), call);
        store.limiter_async(|call| &mut call.meter);
        store.set_hostcall_fuel(self.output_limit());
        store.set_max_component_handles(HANDLE_LIMIT);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets the runtime serve timers and sockets before this task goes on.
        store.epoch_deadline_callback(|store| {
            store.data().stopwatch.interrupt();
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }

    /// Returns how much of the delay it has only pretended to wait.
    pub async fn sleep(&self, delay: Duration) -> Duration {
        if let Some(script) = &mut self.clock.lock().script {
            script.now += delay;
        }
        self.cache.lock().pass_time(delay);
        if self.skips_sleep.load(Ordering::Relaxed) {
            return delay;
        }
        tokio::time::sleep(delay).await;
        Duration::ZERO
    }

    fn output_limit(&self) -> usize {
        self.limits.memory / 4
    }

    /// The end of a message about a limit.
    pub fn advice(&self, field: &str) -> String {
        format!("to allow more, raise grants.{}.limits.{field} in the host config", self.name)
    }

    fn over(&self, function: &str, limit: Exceeded, call: &Call) -> Failure {
        let Limits { deadline, memory, requests, .. } = self.limits;
        let (what, field) = match limit {
            Exceeded::Deadline => (format!("missed its deadline of {deadline:?}"), "deadline"),
            Exceeded::Computing => {
                let limit = Stopwatch::computing_limit(deadline);
                (format!("computed for over {limit:.1?}, a third of its deadline"), "deadline")
            }
            Exceeded::ComputingTogether => {
                (format!("and the plugin's other calls computed for over {deadline:?}"), "deadline")
            }
            Exceeded::Memory => (format!("needs more memory than {}", size_text(memory)), "memory"),
            Exceeded::Output => {
                let limit = size_text(self.output_limit());
                (format!("gave more output than {limit}, a quarter of its memory"), "memory")
            }
            Exceeded::Requests => (format!("made more than {requests} requests"), "requests"),
        };
        let message = format!("`{function}` {what}: {}", self.advice(field));
        // A slow cloud is enough to miss the deadline, and has then paced the requests itself.
        if matches!(limit, Exceeded::Deadline) {
            return Failure::retryable(message);
        }
        let items = call.egress.as_ref().map_or(0, |egress| egress.items);
        match self.paused_lists.pause(&call.pages, items) {
            Some(wait) => Failure::permanent(message).after(wait),
            None => Failure::permanent(message),
        }
    }

    fn explain(&self, function: &str, error: &wasmtime::Error, call: &Call) -> Failure {
        if let Some(limit) = error.downcast_ref::<Exceeded>() {
            return self.over(function, *limit, call);
        }
        let cause = error.root_cause().to_string();
        // Wasmtime keeps the type of this error private.
        if cause.contains("fuel allocated for hostcalls") {
            return self.over(function, Exceeded::Output, call);
        }
        let what = match error.downcast_ref::<Trap>() {
            Some(Trap::StackOverflow) => {
                format!("recursed too deeply for its stack of {}", size_text(STACK_LIMIT))
            }
            Some(_) => format!("crashed: {}", call.log.last_words().unwrap_or(cause)),
            None => format!("failed: {cause}"),
        };
        let message = printable(&format!("`{function}` {what}"));
        // The system refused memory or a mapping, which is not the plugin's doing.
        if error.is::<rustix::io::Errno>() || error.is::<wasmtime::OutOfMemory>() {
            return Failure::retryable(message);
        }
        Failure::permanent(message)
    }
}

impl WasiView for Call {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}
