//! Evidence that a missing server is gone.
//!
//! To a token for another project, every server is `not_found`. Server IDs are unique across
//! projects, so a token that sees a server which a Node names by ID is for a project of this cluster.
//! That it is for the missing server's project is a further question: see [`strangers`].

use std::time::Duration;

use wasm_ccm_sdk::{Failure, Node, Verdict, cache};

use crate::api::{self, Action, Api};
use crate::servers::{self, Inventory};
use crate::strangers::{self, Lookup};

/// How many pages of the project's server actions are searched for a deletion.
const ACTION_PAGES: u64 = 10;
const REMEMBERED: Duration = Duration::from_secs(600);

/// Servers that Nodes of this cluster have named by ID.
pub struct Witnesses(&'static str);

pub const CLOUD: Witnesses = Witnesses("witnesses/cloud");
pub const ROBOT: Witnesses = Witnesses("witnesses/robot");

impl Witnesses {
    const MOST: usize = 16;

    pub fn ids(&self) -> Vec<u64> {
        cache::get(self.0).unwrap_or_default()
    }

    /// Takes note of the servers that were found. Those of Ready Nodes are likeliest to last.
    pub fn add(&self, lookups: &[Lookup]) {
        let found: Vec<&Lookup> = lookups.iter().filter(|it| it.is_found).collect();
        if found.is_empty() {
            return;
        }
        let _only_writer = cache::lock(self.0);
        let with = |ready| found.iter().filter(move |it| it.node.ready == ready).map(|it| it.id);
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

/// The verdict on a Node whose server the inventory lacks.
pub fn of_deletion(inventory: &Inventory, node: &Node, id: u64) -> Result<Verdict, Failure> {
    let (api, key) = (inventory.api, format!("gone/{id}"));
    let doubt = strangers::CLOUD.doubt(node);
    if let Some(evidence) = cache::get(&key).filter(|_| doubt.is_none()) {
        return Ok(Verdict::Gone(evidence));
    }
    let evidence = match (witness(inventory)?, doubt) {
        (Some(witness), None) => {
            // Both are asked afresh, since the token may have changed after the inventory was read.
            if servers::fetch(api, id)?.is_some() {
                let message = format!("server {id} exists, but is not listed yet");
                return Err(Failure::retryable(message));
            }
            servers::fetch(api, witness)?.ok_or_else(wrong_project)?;
            format!("server {id} is not found by a token that sees this cluster's server {witness}")
        }
        _ if has_deleted_any(api, inventory.max_age, &[id])? => {
            strangers::CLOUD.forget(id);
            format!("the project's actions show that server {id} was deleted")
        }
        (Some(_), Some(doubt)) => {
            return Ok(Verdict::not_seen(format!(
                "server {id} is not in the token's project, but may be in another: {doubt}"
            )));
        }
        (None, _) => {
            return Err(wrong_project().context(format!("server {id} is not found, but may exist")));
        }
    };
    cache::set(&key, &evidence, REMEMBERED);
    Ok(Verdict::Gone(evidence))
}

/// Fails if there are `ids` and the project neither holds nor has just deleted one of them.
pub fn of_project(api: &Api, ids: &[u64]) -> Result<(), Failure> {
    for id in ids.iter().take(Witnesses::MOST) {
        if servers::fetch(api, *id)?.is_some() {
            return Ok(());
        }
    }
    if ids.is_empty() || has_deleted_any(api, Duration::ZERO, ids)? {
        return Ok(());
    }
    Err(wrong_project())
}

/// Whether the project's latest actions have deleted one of these servers.
fn has_deleted_any(api: &Api, max_age: Duration, ids: &[u64]) -> Result<bool, Failure> {
    for page in 1..=ACTION_PAGES {
        // News is on the first page, and an unprovable Node is asked about for ever.
        let max_age = if page == 1 { max_age } else { REMEMBERED };
        let (deleted, is_last) =
            cache::shared(&format!("deleted-servers/{page}"), max_age, || deletions(api, page))?;
        let is_listed = deleted.iter().any(|id| ids.contains(id));
        if is_listed || is_last {
            return Ok(is_listed);
        }
    }
    Ok(false)
}

/// The servers that one page of actions has deleted, and whether it is the last.
fn deletions(api: &Api, page: u64) -> Result<(Vec<u64>, bool), Failure> {
    let request = api::get("servers/actions").query("sort", "id:desc");
    let reply = api.send(request.query("page", page).query("per_page", api::PAGE_SIZE))?;
    let actions: Vec<Action> = api::part(&reply, "actions")?;
    let deletions =
        actions.into_iter().filter(|it| it.command == "delete_server" && it.status == "success");
    let servers = deletions.flat_map(|action| action.resources).filter(|it| it.kind == "server");
    let is_last = reply["meta"]["pagination"]["next_page"].is_null();
    Ok((servers.map(|server| server.id).collect(), is_last))
}
