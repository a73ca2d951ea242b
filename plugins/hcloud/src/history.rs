//! The project's record of what it has deleted.
//!
//! To a token, a deleted resource and one in another project are both `not_found`. Only the action
//! that deleted it tells them apart.

use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_sdk::Failure;
use wasm_ccm_sdk::cache::notes;

use crate::api::{self, Action, Api};

pub const SERVERS: History = History { kind: "server" };
pub const BALANCERS: History = History { kind: "load_balancer" };

const MOST_PAGES: u64 = 40;
/// What cannot be proved is asked about for ever, so a long search is not repeated for a while.
const LONG_SEARCH_PAGES: u64 = 3;
const PAUSE_AFTER_LONG_SEARCH: Duration = Duration::from_secs(3600);

/// The actions on one kind of resource.
pub struct History {
    kind: &'static str,
}

impl History {
    /// Those of `ids` that this project has deleted.
    pub fn deleted(&self, api: &Api, ids: &[u64]) -> Result<BTreeSet<u64>, Failure> {
        let (deletion, creation) =
            (format!("delete_{}", self.kind), format!("create_{}", self.kind));
        let searched = |id: &u64| format!("searched/{}/{id}", self.kind);
        let mut open: BTreeSet<u64> = ids.iter().copied().collect();
        let (mut deleted, mut pages) = (BTreeSet::new(), 0);
        let mut unproved = BTreeSet::new();
        while !open.is_empty() {
            pages += 1;
            let (actions, is_last) = self.page(api, pages)?;
            for action in actions.iter().filter(|action| action.status != "error") {
                for resource in action.resources.iter().filter(|it| it.kind == self.kind) {
                    if action.command == deletion && open.remove(&resource.id) {
                        deleted.insert(resource.id);
                    } else if action.command == creation && open.remove(&resource.id) {
                        // No older action can have deleted it.
                        unproved.insert(resource.id);
                    }
                }
            }
            if pages == 1 {
                open.retain(|id| notes::get::<bool>(&searched(id)).is_none());
            }
            if is_last || pages == MOST_PAGES || api.is_short_of_time() {
                break;
            }
        }
        if pages >= LONG_SEARCH_PAGES {
            for id in open.union(&unproved) {
                notes::set(&searched(id), &true, PAUSE_AFTER_LONG_SEARCH);
            }
        }
        Ok(deleted)
    }

    /// Newest first, with whether the page is the last.
    fn page(&self, api: &Api, page: u64) -> Result<(Vec<Action>, bool), Failure> {
        let request = api::get(format!("{}s/actions", self.kind)).query("sort", "id:desc");
        let reply = api.send(request.query("page", page).query("per_page", api::PAGE_SIZE))?;
        Ok((api::part(&reply, "actions")?, reply["meta"]["pagination"]["next_page"].is_null()))
    }
}
