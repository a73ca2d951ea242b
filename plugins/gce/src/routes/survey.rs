//! The cluster's routes, and where each of them leads.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use wasm_ccm_sdk::routes::NextHops;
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

/// A pod range that has no route to its machine.
struct Unrouted<'a> {
    node: &'a Node,
    machine: &'a Location,
    range: IpNet,
}

impl Table<'_> {
    pub(super) fn list(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        let mut table = RouteTable::new(&[Family::Ipv4, Family::Ipv6]);
        let (mut owners, mut unplaced) = (NextHops::new(nodes), BTreeSet::new());
        for node in nodes {
            match self.placement.claim_of(node) {
                Ok(Claim::Machine(location)) => {
                    table.served.push(node.name.clone());
                    owners.add(location, node);
                }
                _ => unplaced.extend(names::possible_machines(node)),
            }
        }
        let listed = self.own_routes()?;
        let is_outsider = |hop: &Location| {
            !owners.contains(hop)
                && self.placement.projects.contains(&hop.project)
                && !unplaced.contains(&hop.name)
        };
        let outsiders: BTreeSet<Location> =
            listed.iter().filter_map(CloudRoute::hop).filter(is_outsider).collect();
        let unrouted = unrouted(&owners, &listed);
        let inventory = self.search(&outsiders, &unrouted)?;

        let target = |route: &CloudRoute| {
            let hop = route.hop().filter(|hop| owners.contains(hop) || outsiders.contains(hop))?;
            Some(owners.target(&hop, &route.dest_range, || matches!(inventory.at(&hop), Ok(None))))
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
        table.routes.extend(routes.chain(aliases));
        Ok(table.option("network", &self.network.path).option("routes-follow-nodes", true))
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

fn unrouted<'a>(owners: &'a NextHops<Location>, listed: &[CloudRoute]) -> Vec<Unrouted<'a>> {
    let routed: BTreeSet<(Location, IpNet)> =
        listed.iter().filter_map(|route| route.hop().zip(route.dest_range.parse().ok())).collect();
    let mut unrouted = Vec::new();
    for (machine, node) in owners.iter() {
        let ranges = node.pod_cidrs.iter().filter_map(|range| range.parse().ok());
        let ranges = ranges.filter(|range| !routed.contains(&(machine.clone(), *range)));
        unrouted.extend(ranges.map(|range| Unrouted { node, machine, range }));
    }
    unrouted
}
