//! Evidence that a missing server is gone.
//!
//! To a token for another project, every server is `not_found`. Server IDs are unique across
//! projects, so a token that sees a server which a Node names by ID is for this cluster's project.

use std::time::Duration;

use wasm_ccm_sdk::{Failure, Node, cache};

use crate::api::{self, Action, Api};
use crate::servers::{self, Inventory};

/// Servers that Nodes of this cluster have named by ID.
pub struct Witnesses(&'static str);

pub const CLOUD: Witnesses = Witnesses("witnesses/cloud");
pub const ROBOT: Witnesses = Witnesses("witnesses/robot");

impl Witnesses {
    const MOST: usize = 16;

    pub fn ids(&self) -> Vec<u64> {
        cache::get(self.0).unwrap_or_default()
    }

    /// Takes note of servers that were found by ID. Those of Ready Nodes are likeliest to last.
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
        cache::set(self.0, &ids, Duration::from_secs(24 * 3600));
    }
}

pub fn wrong_project() -> Failure {
    Failure::unauthorized(
        "the token sees none of this cluster's other servers: check that HCLOUD_TOKEN is for the \
         cluster's project",
    )
}

/// A server of this cluster that the inventory holds.
pub fn witness(inventory: &Inventory) -> Result<Option<u64>, Failure> {
    for id in CLOUD.ids() {
        if inventory.by_id(id)?.is_some() {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Why a server that the inventory lacks must be gone, if that can be shown.
pub fn of_deletion(inventory: &Inventory, id: u64) -> Result<String, Failure> {
    let (api, key) = (inventory.api, format!("gone/{id}"));
    if let Some(evidence) = cache::get(&key) {
        return Ok(evidence);
    }
    let evidence = if let Some(witness) = witness(inventory)? {
        // Both are asked afresh, since the token may have changed after the inventory was read.
        if servers::fetch(api, id)?.is_some() {
            return Err(Failure::retryable(format!("server {id} exists, but is not listed yet")));
        }
        servers::fetch(api, witness)?.ok_or_else(wrong_project)?;
        format!("server {id} is not found by a token that sees this cluster's server {witness}")
    } else if recently_deleted(api, inventory.max_age)?.contains(&id) {
        format!("the project's actions show that server {id} was deleted")
    } else {
        return Err(wrong_project().context(format!("server {id} is not found, but may exist")));
    };
    cache::set(&key, &evidence, Duration::from_secs(600));
    Ok(evidence)
}

/// Fails if there are `ids` and the project neither holds nor has just deleted one of them.
pub fn of_project(api: &Api, ids: &[u64]) -> Result<(), Failure> {
    for id in ids.iter().take(Witnesses::MOST) {
        if servers::fetch(api, *id)?.is_some() {
            return Ok(());
        }
    }
    if ids.is_empty() || recently_deleted(api, Duration::ZERO)?.iter().any(|id| ids.contains(id)) {
        return Ok(());
    }
    Err(wrong_project())
}

/// The servers that the project's latest actions have deleted. It vouches for a cluster's last one.
fn recently_deleted(api: &Api, max_age: Duration) -> Result<Vec<u64>, Failure> {
    cache::shared("deleted-servers", max_age, || {
        let request = api::get("servers/actions").query("sort", "id:desc");
        let actions: Vec<Action> =
            api::part(&api.send(request.query("per_page", api::PAGE_SIZE))?, "actions")?;
        let deletions = actions
            .into_iter()
            .filter(|it| it.command == "delete_server" && it.status == "success");
        let resources = deletions.flat_map(|action| action.resources);
        Ok(resources.filter(|it| it.kind == "server").map(|server| server.id).collect())
    })
}
