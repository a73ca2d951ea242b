//! Gathers many new optional policies into one sweep, since each makes all later ones run again.

use std::time::Duration;

use tokio::time::Instant;
use wasm_ccm_plugins::set::{Entry, PluginSet};

/// This many new policies take effect at once. Further ones are batched.
const IMMEDIATE: u32 = 8;
const QUIET: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Burst {
    additions: u32,
    latest: Option<Instant>,
    gathering_since: Option<Instant>,
}

impl Burst {
    /// Whether the step from the plugins in use to `next` can wait until [`Self::due`].
    pub fn gathers(&mut self, in_use: &PluginSet, next: &PluginSet, now: Instant) -> bool {
        if self.latest.replace(now).is_none_or(|latest| now > latest + QUIET) {
            self.additions = 0;
        }
        self.additions += 1;
        let gathers = self.additions > IMMEDIATE && only_adds_optional_policies(in_use, next);
        self.gathering_since = if gathers { self.gathering_since.or(Some(now)) } else { None };
        gathers
    }

    pub fn due(&self) -> Option<Instant> {
        Some((self.gathering_since? + LONGEST).min(self.latest? + QUIET))
    }

    pub fn end(&mut self) {
        self.gathering_since = None;
    }
}

fn only_adds_optional_policies(old: &PluginSet, new: &PluginSet) -> bool {
    let is_idle = |entry: &Entry| entry.is_optional_policy() && !entry.running_anywhere();
    let fits = |entry: &Entry| match old.get(&entry.name) {
        Some(before) if !is_idle(before) => before.same_as(entry),
        _ => entry.is_optional_policy(),
    };
    old.config == new.config
        && old.entries().iter().all(|entry| new.get(&entry.name).is_some())
        && new.entries().iter().all(fits)
}
