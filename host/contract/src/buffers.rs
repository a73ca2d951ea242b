//! Bounds the bytes that the host holds for all calls of one plugin together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Failure;

/// What does not fit fails. Waiting could deadlock, since each holder may need more to finish.
#[derive(Clone)]
pub struct Buffers {
    free: Arc<AtomicUsize>,
}

/// Bytes that count until this is dropped.
pub struct Held {
    buffers: Buffers,
    bytes: usize,
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the plugin's calls together hold too many bytes of requests and replies")]
pub struct BuffersFull;

impl Buffers {
    pub fn new(limit: usize) -> Self {
        Self { free: Arc::new(AtomicUsize::new(limit)) }
    }

    pub fn hold(&self, bytes: usize) -> Result<Held, BuffersFull> {
        let mut held = Held { buffers: self.clone(), bytes: 0 };
        held.grow(bytes)?;
        Ok(held)
    }
}

impl Held {
    pub fn grow(&mut self, bytes: usize) -> Result<(), BuffersFull> {
        let take = |free: usize| free.checked_sub(bytes);
        let taken = self.buffers.free.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.map_err(|_| BuffersFull)?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.buffers.free.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

impl BuffersFull {
    pub fn failure(self, plugin: &str) -> Failure {
        let fix = format!("to allow more, raise grants.{plugin}.limits.memory in the host config");
        Failure::retryable(format!("{self}: {fix}"))
    }
}
