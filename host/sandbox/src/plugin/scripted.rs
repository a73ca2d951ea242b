//! What `plugin test` needs to make a plugin send the same requests twice.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Plugin;
use crate::clock::{Clock, Script};
use crate::shared::Cache;

/// All that one call of a plugin can leave to the next.
pub struct Snapshot {
    cache: Cache,
    clock: Clock,
}

impl Plugin {
    /// Sets the plugin's clock, which from now on moves only as the plugin reads it or sleeps.
    pub fn script_clock(&self, now_ms: u64) {
        let now = Duration::from_millis(now_ms);
        self.version.clock.lock().script = Some(Script { now, ..Script::default() });
        self.version.cache.lock().stop_time();
    }

    /// With a scripted clock, equal seeds give equal random numbers.
    pub fn seed(&self, seed: String) {
        if let Some(script) = &mut self.version.clock.lock().script {
            (script.seed, script.drawn) = (seed, 0);
        }
    }

    /// Only a real cloud is worth waiting for.
    pub fn set_really_sleeps(&self, sleeps: bool) {
        self.version.skips_sleep.store(!sleeps, Ordering::Relaxed);
    }

    pub async fn pass_time(&self, delay: Duration) {
        self.version.sleep(delay).await;
    }

    pub fn clear_cache(&self) {
        self.version.cache.lock().clear();
    }

    pub fn snapshot(&self) -> Snapshot {
        let cache = self.version.cache.lock().clone();
        Snapshot { cache, clock: self.version.clock.lock().clone() }
    }

    pub fn restore(&self, snapshot: &Snapshot) {
        self.version.cache.lock().clone_from(&snapshot.cache);
        self.version.clock.lock().clone_from(&snapshot.clock);
        self.version.paused_lists.clear();
    }
}
