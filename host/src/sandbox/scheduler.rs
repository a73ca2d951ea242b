//! Shares the CPU: plugin code is interrupted often, and long computations leave a core free.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use wasmtime::Engine;

/// The longest that plugin code keeps a thread.
const SLICE: Duration = Duration::from_millis(4);
/// A call that has computed for longer takes turns with others like it.
const QUICK: Duration = Duration::from_millis(10);

pub struct Scheduler {
    calls: Arc<AtomicUsize>,
    timer: Thread,
    cores: Semaphore,
}

/// A call computed for longer than it may.
pub struct Overworked;

impl Scheduler {
    pub fn start(engine: &Engine) -> std::io::Result<Arc<Self>> {
        let calls = Arc::new(AtomicUsize::new(0));
        let (engine, watched) = (engine.clone(), Arc::downgrade(&calls));
        let timer = thread::Builder::new()
            .name("plugin-timer".to_owned())
            .spawn(move || tick(&engine, &watched))?;
        Ok(Arc::new(Self { calls, timer: timer.thread().clone(), cores: Self::queue() }))
    }

    /// Each plugin has one before the common one, so its many calls cannot crowd out another's.
    pub fn queue() -> Semaphore {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Semaphore::new((cores - 1).max(1))
    }

    /// Drives `call`. Time spent computing or waiting for a turn counts towards `budget`.
    pub async fn run<T>(
        &self,
        queue: &Semaphore,
        budget: Duration,
        call: impl Future<Output = T>,
    ) -> Result<T, Overworked> {
        let _running = Running::new(self);
        let mut call = std::pin::pin!(call);
        let mut busy = Duration::ZERO;
        while busy <= budget {
            let started = Instant::now();
            let turn = match busy > QUICK {
                true => Some((queue.acquire().await, self.cores.acquire().await)),
                false => None,
            };
            if let Poll::Ready(result) = futures::poll!(call.as_mut()) {
                return Ok(result);
            }
            drop(turn);
            busy += started.elapsed();
            futures::pending!();
        }
        Err(Overworked)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // Lets go of the counter first, so that the timer wakes to find it gone.
        self.calls = Arc::default();
        self.timer.unpark();
    }
}

/// A thread of its own, because every thread of the runtime may be inside a plugin.
fn tick(engine: &Engine, calls: &Weak<AtomicUsize>) {
    while let Some(running) = calls.upgrade().map(|calls| calls.load(Ordering::SeqCst)) {
        if running == 0 {
            thread::park();
        }
        thread::sleep(SLICE);
        engine.increment_epoch();
    }
}

/// Keeps the timer ticking.
struct Running<'a>(&'a Scheduler);

impl<'a> Running<'a> {
    fn new(scheduler: &'a Scheduler) -> Self {
        if scheduler.calls.fetch_add(1, Ordering::SeqCst) == 0 {
            scheduler.timer.unpark();
        }
        Self(scheduler)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Ordering::SeqCst);
    }
}
