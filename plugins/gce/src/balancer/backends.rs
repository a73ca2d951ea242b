//! The machines behind a balancer, and the members of its pool or groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wasm_ccm_sdk::members::Diff;
use wasm_ccm_sdk::{Failure, Node};

use super::Pass;
use super::cloud::{Step, Stop};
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
    /// The machines in those zones.
    unseen: Vec<Location>,
}

impl Pass<'_> {
    pub(super) fn backends(&self, nodes: &[Node]) -> Result<&Backends, Failure> {
        self.backends.get_or_init(|| self.find_backends(nodes)).as_ref().map_err(Failure::clone)
    }

    /// A pass that had nothing to do holds up nothing, so it waits for the zones that were left out.
    /// One that answers is merely slow, and the next pass allows for that.
    pub(super) fn wait_for_slow_zones(&self, backends: &Backends) -> Step<()> {
        if self.cloud.has_written() || self.cloud.is_dry_run || self.service.ingress.is_empty() {
            return Ok(());
        }
        let inventory = Inventory::search(&self.placement, backends.unseen.iter().map(Sought::at));
        match backends.unseen.iter().find(|at| inventory.at(at).is_ok()) {
            Some(at) => Err(Stop::waiting_for(&at.zone)),
            None => Ok(()),
        }
    }

    fn find_backends(&self, nodes: &[Node]) -> Result<Backends, Failure> {
        let mut backends = Backends::default();
        let mut skipped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut skip = |why, node| skipped.entry(why).or_default().push(node);
        let mut placed: BTreeMap<Location, &str> = BTreeMap::new();
        for node in nodes {
            let why = match self.placement.claim_of(node) {
                Ok(Claim::Machine(at))
                    if at.project == self.placement.project
                        && region_of(&at.zone) == self.placement.region() =>
                {
                    placed.insert(at, &node.name);
                    continue;
                }
                Ok(Claim::None) | Err(_) => "no usable provider ID yet",
                Ok(Claim::OtherCloud) => "the provider ID is not GCE's",
                _ => "not in the balancer's project and region",
            };
            // Upstream finds machines by name, so it may have made this one a backend.
            backends.doubtful.extend(names::possible_machines(node));
            skip(why, node.name.as_str());
        }
        // Never from the cache: one machine that is gone fails the write for all.
        let inventory = Inventory::search(&self.placement, placed.keys().map(Sought::at));
        if let Some(failure) = inventory.failed.get(&self.placement.project) {
            return Err(failure.clone());
        }
        for (at, node) in &placed {
            match inventory.at(at) {
                Ok(Some(machine)) => backends.usable.push(machine.clone()),
                missing => {
                    backends.doubtful.insert(at.name.clone());
                    backends.unseen.extend(missing.is_err().then(|| at.clone()));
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
        let diff =
            Diff::new(present, wanted, |path| !backends.doubtful.contains(names::last(path)));
        let mut changes = [(remove, &diff.remove), (add, &diff.add)];
        if diff.add_first {
            changes.reverse();
        }
        for (verb, paths) in changes {
            for chunk in paths.chunks(MOST_PER_WRITE) {
                let instances: Value = chunk.iter().map(|path| json!({"instance": path})).collect();
                self.cloud.apply(Write::verb(holder, verb, &json!({"instances": instances})))?;
            }
        }
        Ok(present.len() + diff.add.len() - diff.remove.len())
    }
}
