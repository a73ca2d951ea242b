//! Whether the credentials are for this cluster.
//!
//! The API does not say which project a token is for. Server IDs are unique across projects, so a
//! token that finds a server which a Node names by ID is for a project of this cluster.

use std::time::Duration;

use wasm_ccm_sdk::cache::{self, notes};
use wasm_ccm_sdk::{Failure, Node};

use crate::api::Api;
use crate::history;
use crate::servers::{self, Inventory};

/// Servers that Nodes of this cluster have named by ID, and that were found.
pub struct Witnesses(&'static str);

pub const CLOUD: Witnesses = Witnesses("witnesses/cloud");
pub const ROBOT: Witnesses = Witnesses("witnesses/robot");

const OUT_OF_SIGHT: &str = "out-of-sight";

impl Witnesses {
    const MOST: usize = 16;

    pub fn ids(&self) -> Vec<u64> {
        notes::get(self.0).unwrap_or_default()
    }

    /// Those of Ready Nodes are likeliest to last.
    pub fn add(&self, found: &[(&Node, u64)]) {
        if found.is_empty() {
            return;
        }
        let _only_writer = cache::lock(self.0);
        let with = |ready| found.iter().filter(move |(node, _)| node.ready == ready).map(|it| it.1);
        let mut ids = Vec::new();
        for id in with(true).chain(self.ids()).chain(with(false)) {
            if ids.len() < Self::MOST && !ids.contains(&id) {
                ids.push(id);
            }
        }
        notes::set(self.0, &ids, Duration::from_secs(24 * 3600));
    }
}

/// Takes note that a Ready Node's server is missing, so the cluster is larger than what is seen.
pub fn note_server_out_of_sight() {
    notes::set(OUT_OF_SIGHT, &true, Duration::from_secs(3600));
}

pub fn has_server_out_of_sight() -> bool {
    notes::get::<bool>(OUT_OF_SIGHT).is_some()
}

pub fn wrong_token() -> Failure {
    Failure::unauthorized(
        "the token sees none of this cluster's other servers: check that HCLOUD_TOKEN is for the \
         cluster's project",
    )
}

/// Whether the inventory holds a server of this cluster.
pub fn has_witness(inventory: &Inventory) -> Result<bool, Failure> {
    for id in CLOUD.ids() {
        if inventory.by_id(id)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One of these servers that the project neither holds nor has deleted.
pub fn any_elsewhere(api: &Api, ids: &[u64]) -> Result<Option<u64>, Failure> {
    let inventory = Inventory::open(api, Duration::ZERO, ids.len())?;
    let mut missing = Vec::new();
    for id in ids {
        if inventory.by_id(*id)?.is_none() {
            missing.push(*id);
        }
    }
    let deleted = history::SERVERS.deleted(api, &missing)?;
    Ok(missing.into_iter().find(|id| !deleted.contains(id)))
}

/// Fails if there are `ids` and the project neither holds nor has deleted one of these servers.
pub fn require_any(api: &Api, ids: &[u64]) -> Result<(), Failure> {
    for id in ids.iter().take(Witnesses::MOST) {
        if servers::fetch(api, *id)?.is_some() {
            return Ok(());
        }
    }
    if ids.is_empty() || !history::SERVERS.deleted(api, ids)?.is_empty() {
        return Ok(());
    }
    Err(wrong_token())
}
