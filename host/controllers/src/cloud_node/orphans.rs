//! The grace period of deleted plugins whose keys are still on Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_plugins::set::PluginSet;

/// A new leader starts every period afresh, which errs on the side of keeping keys.
#[derive(Default)]
pub struct Orphans {
    missing_since: BTreeMap<Text, Instant>,
}

impl Orphans {
    pub fn saw<'a>(&mut self, plugins: impl Iterator<Item = &'a Text>, now: Instant) {
        for plugin in plugins {
            self.missing_since.entry(plugin.clone()).or_insert(now);
        }
    }

    pub fn plugins_changed(&mut self, plugins: &PluginSet) {
        self.missing_since.retain(|name, _| plugins.get(name).is_none());
    }

    pub fn next_expiry(&self, grace: Duration) -> Option<Instant> {
        self.missing_since.values().min().map(|since| *since + grace)
    }

    /// The plugins whose period has just ended.
    pub fn expire(&mut self, now: Instant, grace: Duration) -> BTreeSet<Text> {
        let over = self.missing_since.extract_if(.., |_, since| *since + grace <= now);
        over.map(|(name, _)| name).collect()
    }
}
