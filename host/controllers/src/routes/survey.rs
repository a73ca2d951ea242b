//! One list of a provider's routes, and what follows from it.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::text::printable;
use wasm_ccm_contract::{Failure, Target};
use wasm_ccm_plugins::set::Entry;

use super::decide::{self, Changes};
use super::record::{NETWORK, Ranges};
use crate::leader::Leader;

const LONGEST_RESYNC: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Survey {
    /// False if the provider's config has no routes.
    pub has_routes: bool,
    pub changes: Changes,
    /// The Nodes that any route leads to, the provider's or not.
    pub targets: BTreeSet<Text>,
    /// What the provider calls the place where it found the routes.
    pub network: Option<String>,
    pub least_resync: Duration,
    /// Whether a route is to go with its Node, for which its range must be recorded.
    pub follows_nodes: bool,
    /// What to record: the ranges whose routes lead to their Nodes, or once did.
    pub ranges: Ranges,
}

/// Only reads.
pub async fn take(leader: &Leader, entry: &Entry) -> Result<Survey, Failure> {
    let running = entry.running.as_ref().ok_or_else(|| entry.why_not_running())?;
    let nodes = leader.nodes.list();
    let shown: Vec<_> = nodes.iter().map(|node| node.to_contract(&entry.name)).collect();
    let mut table = running.plugin.list_routes(&shown).await?;
    if table.families.is_empty() {
        return Ok(Survey::default());
    }
    let option = |key| wasm_ccm_contract::option(&table.options, key);
    let least_resync = option("min-resync-ms").and_then(|text| text.parse().ok()).unwrap_or(0);
    let network = option("network").map(printable);
    let follows_nodes = option("routes-follow-nodes").is_some_and(|value| value == "true");

    let (recorded, mut ranges) = (Ranges::recorded(leader, &entry.name), Ranges::default());
    let in_use: BTreeSet<IpNet> = nodes.iter().flat_map(|node| decide::pod_ranges(node)).collect();
    // The record is of one network.
    if follows_nodes && network == NETWORK.read(leader, &entry.name) {
        for route in &mut table.routes {
            let range = route.destination.parse().ok().filter(|range| recorded.contains(range));
            let Some(range) = range else { continue };
            ranges.insert(&range);
            if route.target == Target::Unknown && !in_use.contains(&range) {
                route.target = Target::Stray;
            }
        }
    }
    let targets = table.routes.iter().filter_map(|route| match &route.target {
        Target::Node(name) => Some(name.as_str().into()),
        Target::Stray | Target::Unknown => None,
    });
    let cluster = &leader.settings.cluster_cidrs;
    let changes = decide::changes(&table, &nodes, cluster, |node| entry.selects(node));
    if follows_nodes {
        changes.present.iter().for_each(|(_, range)| ranges.insert(range));
    }
    Ok(Survey {
        has_routes: true,
        changes,
        follows_nodes,
        ranges,
        targets: targets.collect(),
        network,
        least_resync: Duration::from_millis(least_resync).min(LONGEST_RESYNC),
    })
}
