//! Bounds the memory of one call, and of all calls of one plugin together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::exceeded::Exceeded;

/// The most core instances, memories or tables in one component. Python's has a few dozen.
const PART_LIMIT: usize = 256;
/// Each memory reserves gigabytes of address space.
const MEMORY_COUNT_LIMIT: usize = 4;

/// Room for all calls of a plugin: three times the limit of one.
///
/// Two thirds are common. When they are taken, calls wait, but one at a time may use the last
/// third, so some call can always finish and free its part.
#[derive(Clone)]
pub struct Pool {
    limit: usize,
    common_kibibytes: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            common_kibibytes: Arc::new(Semaphore::new((limit >> 10) * 2)),
            reserve: Arc::new(Semaphore::new(1)),
        }
    }

    pub fn meter(&self) -> Meter {
        Meter { pool: self.clone(), used: 0, common: None, reserve: None }
    }
}

/// Counts all memories and tables of one call.
pub struct Meter {
    pool: Pool,
    used: usize,
    common: Option<OwnedSemaphorePermit>,
    reserve: Option<OwnedSemaphorePermit>,
}

impl Meter {
    /// Ends the call at the limit: a plugin that is merely refused would crash without saying why.
    async fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.pool.limit {
            return Err(Exceeded::Memory.into());
        }
        let held = self.common.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let missing = u32::try_from((self.used >> 10).saturating_sub(held))?;
        if self.reserve.is_none() {
            tokio::select! {
                biased;
                more = self.pool.common_kibibytes.clone().acquire_many_owned(missing) => {
                    match &mut self.common {
                        Some(common) => common.merge(more?),
                        None => self.common = Some(more?),
                    }
                }
                reserve = self.pool.reserve.clone().acquire_owned() => {
                    (self.reserve, self.common) = (Some(reserve?), None);
                }
            }
        }
        Ok(true)
    }
}

#[async_trait::async_trait]
impl wasmtime::ResourceLimiterAsync for Meter {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current)).await
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>())).await
    }

    fn instances(&self) -> usize {
        PART_LIMIT
    }

    fn tables(&self) -> usize {
        PART_LIMIT
    }

    fn memories(&self) -> usize {
        MEMORY_COUNT_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use wasmtime::ResourceLimiterAsync;

    use super::*;

    const LIMIT: usize = 1 << 20;

    #[tokio::test]
    async fn memories_and_tables_count_together() {
        let mut meter = Pool::new(LIMIT).meter();
        assert!(meter.memory_growing(0, LIMIT / 2, None).await.unwrap());
        assert!(meter.memory_growing(0, LIMIT / 2, None).await.unwrap());
        assert!(meter.table_growing(0, 1, None).await.unwrap_err().is::<Exceeded>());
    }

    #[tokio::test]
    async fn calls_wait_once_the_plugin_holds_three_times_the_limit() {
        let pool = Pool::new(LIMIT);
        let mut full = Vec::new();
        for _ in 0..3 {
            let mut meter = pool.meter();
            meter.grow(LIMIT).await.unwrap();
            full.push(meter);
        }
        assert!(pool.meter().grow(4096).now_or_never().is_none());
        full.remove(0);
        assert!(pool.meter().grow(LIMIT).now_or_never().is_some());
    }
}
