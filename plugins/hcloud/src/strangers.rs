//! Servers that the credentials do not find although their Nodes are Ready.
//!
//! They run in another project or Robot account, so the cluster is larger than what is seen of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::{Node, cache, clock};

/// The Node of a deleted server stays Ready for about a minute, so for less than this.
const READY_LAG_MS: u64 = 180_000;
/// A stranger that nobody asks about any more has lost its Node.
const REMEMBERED: Duration = Duration::from_secs(3600);

pub struct Strangers(&'static str);

pub const CLOUD: Strangers = Strangers("strangers/cloud");
pub const ROBOT: Strangers = Strangers("strangers/robot");

/// The result of looking for a Node's server by its ID.
pub struct Lookup<'a> {
    pub node: &'a Node,
    pub id: u64,
    pub is_found: bool,
}

#[derive(Serialize, Deserialize)]
struct Stranger {
    since_ms: u64,
    asked_ms: u64,
    /// This plugin has found it before, so the credentials have changed or the server has moved.
    was_found: bool,
}

impl Strangers {
    fn all(&self) -> BTreeMap<u64, Stranger> {
        let mut all: BTreeMap<u64, Stranger> = cache::get(self.0).unwrap_or_default();
        let oldest_ms = clock::now_ms().saturating_sub(REMEMBERED.as_secs() * 1000);
        all.retain(|_, stranger| stranger.asked_ms > oldest_ms);
        all
    }

    fn edit(&self, change: impl FnOnce(&mut BTreeMap<u64, Stranger>)) {
        let _only_writer = cache::lock(self.0);
        let mut all = self.all();
        change(&mut all);
        cache::set(self.0, &all, REMEMBERED);
    }

    pub fn note(&self, lookups: &[Lookup]) {
        let now_ms = clock::now_ms();
        self.edit(|all| {
            for Lookup { node, id, is_found } in lookups {
                let since_ms = all.remove(id).map_or(now_ms, |known| known.since_ms);
                if !is_found && (node.ready || now_ms > since_ms + READY_LAG_MS) {
                    let was_found = node.instance_id.is_some();
                    all.insert(*id, Stranger { since_ms, asked_ms: now_ms, was_found });
                }
            }
        });
    }

    pub fn forget(&self, id: u64) {
        self.edit(|all| all.retain(|known, _| *known != id));
    }

    pub fn exist(&self) -> bool {
        !self.all().is_empty()
    }

    /// Why finding another server of the cluster does not show that this Node's would be found.
    pub fn doubt(&self, node: &Node) -> Option<String> {
        if node.instance_id.is_none() {
            return Some("this plugin has never found it".to_owned());
        }
        let (id, _) = self.all().into_iter().find(|(_, stranger)| stranger.was_found)?;
        Some(format!("server {id} went out of sight while its Node was Ready"))
    }
}
