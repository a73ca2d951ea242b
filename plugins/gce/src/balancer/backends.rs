//! The machines behind a balancer, and the members of its pool or groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wasm_ccm_sdk::Node;

use super::Pass;
use super::cloud::Step;
use crate::inventory::{Inventory, Sought};
use crate::machine::Machine;
use crate::names::{self, Location, region_of};
use crate::operation::Write;
use crate::placement::Claim;

const MOST_PER_WRITE: usize = 1000;

#[derive(Default)]
pub struct Backends {
    /// In the order of their locations.
    pub usable: Vec<Machine>,
    /// The machine names of Nodes that could not be placed. Not finding a machine is no reason to
    /// cut its traffic, so these are neither added nor removed.
    pub doubtful: BTreeSet<String>,
    pub unreachable: BTreeSet<String>,
}

impl Pass<'_> {
    pub(super) fn find_backends(&self, nodes: &[Node]) -> Step<Backends> {
        let mut backends = Backends::default();
        let mut skipped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut skip = |why, node| skipped.entry(why).or_default().push(node);
        let mut placed: BTreeMap<Location, &str> = BTreeMap::new();
        for node in nodes {
            match self.placement.claim_of(node) {
                Ok(Claim::Machine(at))
                    if at.project == self.placement.project
                        && region_of(&at.zone) == self.placement.region() =>
                {
                    placed.insert(at, &node.name);
                }
                Ok(Claim::None | Claim::Malformed) | Err(_) => {
                    backends.doubtful.extend(names::possible_machines(node));
                    skip("no usable provider ID yet", node.name.as_str());
                }
                // Upstream finds machines by name, so it may have made this one a backend.
                Ok(Claim::OtherCloud) => {
                    backends.doubtful.extend(names::possible_machines(node));
                    skip("the provider ID is not GCE's", node.name.as_str());
                }
                _ => skip("not in the balancer's project and region", node.name.as_str()),
            }
        }
        // Never from the cache: one machine that is gone fails the write for all.
        let inventory = Inventory::search(&self.placement, placed.keys().map(Sought::at));
        if let Some(failure) = inventory.failed.get(&self.placement.project) {
            return Err(failure.clone().into());
        }
        for (at, node) in &placed {
            match inventory.at(at) {
                Ok(Some(machine)) => backends.usable.push(machine.clone()),
                missing => {
                    backends.doubtful.insert(at.name.clone());
                    skip(
                        if missing.is_ok() { "no instance found" } else { "zone unreachable" },
                        node,
                    );
                }
            }
        }
        for (why, nodes) in skipped {
            self.warn_about("NodesSkipped", &format!("not added as backends, {why}"), &nodes);
        }
        Ok(Backends { unreachable: inventory.unreachable, ..backends })
    }

    /// Adds and removes instances, which are given by path. Returns how many members there are now.
    pub(super) fn set_members(
        &self,
        holder: &str,
        [add, remove]: [&str; 2],
        present: &BTreeSet<String>,
        wanted: &BTreeSet<String>,
        backends: &Backends,
    ) -> Step<usize> {
        let missing: Vec<&String> = wanted.difference(present).collect();
        let is_surplus = |path: &&String| !backends.doubtful.contains(names::last(path));
        let surplus: Vec<&String> = present.difference(wanted).filter(is_surplus).collect();
        // Removing first makes room, but an empty holder would drop all traffic.
        let mut changes = [(remove, &surplus), (add, &missing)];
        if surplus.len() == present.len() {
            changes.reverse();
        }
        for (verb, paths) in changes {
            for chunk in paths.chunks(MOST_PER_WRITE) {
                let instances: Value = chunk.iter().map(|path| json!({"instance": path})).collect();
                self.cloud.apply(Write::verb(holder, verb, &json!({"instances": instances})))?;
            }
        }
        Ok(present.len() + missing.len() - surplus.len())
    }
}
