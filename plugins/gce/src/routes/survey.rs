//! The cluster's routes, and where each of them leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use wasm_ccm_sdk::{Failure, FailureKind, Family, Node, Route, RouteTable, Target};

use super::{CloudRoute, DESCRIPTION, Table};
use crate::compute;
use crate::inventory::{self, Inventory, Sought};
use crate::listing::Lister;
use crate::machine::CREATION_PRECISION_MS;
use crate::names::{self, Location};
use crate::placement::Claim;

/// How old the knowledge of a machine's alias ranges may be.
const ALIAS_AGE: Duration = Duration::from_secs(300);

type Owners<'a> = BTreeMap<Location, Vec<&'a Node>>;

/// A pod range that has no route to its machine.
struct Unrouted<'a> {
    node: &'a Node,
    machine: &'a Location,
    range: IpNet,
}

impl Table<'_> {
    pub(super) fn list(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        let (mut owners, mut unplaced, mut served) = (Owners::new(), BTreeSet::new(), Vec::new());
        for node in nodes {
            match self.placement.claim_of(node) {
                Ok(Claim::Machine(location)) => {
                    served.push(node.name.clone());
                    owners.entry(location).or_default().push(node);
                }
                _ => unplaced.extend(names::possible_machines(node)),
            }
        }
        let listed = self.own_routes()?;
        let is_outsider = |hop: &Location| {
            !owners.contains_key(hop)
                && self.placement.projects.contains(&hop.project)
                && !unplaced.contains(&hop.name)
        };
        let outsiders: BTreeSet<Location> =
            listed.iter().filter_map(CloudRoute::hop).filter(is_outsider).collect();
        let unrouted = unrouted(&owners, &listed);
        let inventory = self.search(&outsiders, &unrouted)?;

        let ranges: Vec<IpNet> = nodes.iter().flat_map(pod_ranges).collect();
        let target = |route: &CloudRoute| {
            let hop = route.hop()?;
            let Some(nodes) = owners.get(&hop) else {
                // Clusters often share a name, so a living machine may be a node of another.
                let is_stray = outsiders.contains(&hop)
                    && (matches!(inventory.at(&hop), Ok(None)) || overlaps(route, &ranges));
                return is_stray.then_some(Target::Stray);
            };
            // A renamed machine has two Nodes for a while.
            let holder = nodes.iter().find(|node| node.pod_cidrs.contains(&route.dest_range));
            Some(Target::Node(holder.or(nodes.first())?.name.clone()))
        };
        let routes = listed.into_iter().map(|route| Route {
            target: target(&route).unwrap_or(Target::Unknown),
            id: route.name,
            destination: route.dest_range,
        });
        // The network itself routes a machine's alias ranges, and refuses a route for one.
        let is_alias = |it: &&Unrouted| matches!(inventory.at(it.machine), Ok(Some(machine)) if machine.owns(&it.range));
        let aliases = unrouted.iter().filter(is_alias).map(|Unrouted { node, range, .. }| Route {
            id: format!("alias/{range}"),
            destination: range.to_string(),
            target: Target::Node(node.name.clone()),
        });
        Ok(RouteTable {
            routes: routes.chain(aliases).collect(),
            families: vec![Family::Ipv4, Family::Ipv6],
            served,
            options: vec![
                ("network".into(), self.network.path.clone()),
                ("routes-follow-nodes".into(), "true".into()),
            ],
        })
    }

    fn own_routes(&self) -> Result<Vec<CloudRoute>, Failure> {
        let filter = compute::name_filter(&format!("{}-.*", self.prefix));
        let request = compute::get(&self.collection()).query("filter", filter);
        let mut listed: Vec<CloudRoute> =
            compute::list(request, "name,description,network,destRange,nextHopInstance")?;
        listed.retain(|route| {
            self.is_own_name(&route.name)
                && route.description == DESCRIPTION
                && names::path_of(&route.network) == self.network.path
        });
        Ok(listed)
    }

    /// Never waits for a slow zone, since every Node's route would.
    fn search(
        &self,
        outsiders: &BTreeSet<Location>,
        unrouted: &[Unrouted],
    ) -> Result<Inventory, Failure> {
        let fresh_ms = inventory::since_ms(ALIAS_AGE);
        let machines = unrouted.iter().map(|Unrouted { node, machine, .. }| {
            Sought::at(machine).or_seen_since(fresh_ms.max(node.created_ms + CREATION_PRECISION_MS))
        });
        let sought: Vec<Sought> = machines.chain(outsiders.iter().map(Sought::at)).collect();
        let inventory = Inventory::search_with(&Lister::prompt(), &self.placement, &sought);
        // Creating a route would otherwise wait for its machine without a word.
        let mut failures =
            unrouted.iter().filter_map(|it| inventory.failed.get(&it.machine.project));
        match failures.find(|failure| failure.kind != FailureKind::Retryable) {
            Some(failure) => Err(failure.clone()),
            None => Ok(inventory),
        }
    }
}

fn pod_ranges(node: &Node) -> impl Iterator<Item = IpNet> {
    node.pod_cidrs.iter().filter_map(|range| range.parse().ok())
}

fn overlaps(route: &CloudRoute, ranges: &[IpNet]) -> bool {
    let Ok(own) = route.dest_range.parse::<IpNet>() else { return false };
    ranges.iter().any(|range| range.contains(&own) || own.contains(range))
}

fn unrouted<'a>(owners: &'a Owners, listed: &[CloudRoute]) -> Vec<Unrouted<'a>> {
    let routed: BTreeSet<(Location, IpNet)> =
        listed.iter().filter_map(|route| route.hop().zip(route.dest_range.parse().ok())).collect();
    let mut unrouted = Vec::new();
    for (machine, nodes) in owners {
        for node in nodes {
            let ranges = pod_ranges(node).filter(|it| !routed.contains(&(machine.clone(), *it)));
            unrouted.extend(ranges.map(|range| Unrouted { node, machine, range }));
        }
    }
    unrouted
}
