//! Which routes to make and to delete. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use wasm_ccm_contract::{Family, Route, RouteTable, Target};
use wasm_ccm_kube::node::Node;

pub const CREATED: &str = "RouteCreated";
pub const NOT_CREATED: &str = "NoRouteCreated";

#[derive(Default)]
pub struct Changes {
    pub delete: Vec<(Route, IpNet)>,
    pub create: Vec<(Arc<Node>, IpNet)>,
    /// The Nodes with a range that this provider routes.
    pub routed: Vec<Arc<Node>>,
    /// The routes that are right as they are.
    pub present: Vec<(Arc<Node>, IpNet)>,
    /// The ranges that are left out because the network cannot carry their family.
    pub skipped: Vec<(Arc<Node>, IpNet)>,
}

impl Changes {
    /// The Nodes whose pods rely on a route that is to be deleted.
    pub fn disrupted(&self) -> Vec<(Arc<Node>, IpNet)> {
        let unwanted: BTreeSet<&IpNet> = self.delete.iter().map(|(_, range)| range).collect();
        let is_hit =
            |(node, range): &&(Arc<Node>, IpNet)| unwanted.contains(range) && has_network(node);
        self.create.iter().filter(is_hit).cloned().collect()
    }
}

/// Whether the Node has had its routes, or a CNI says that its pods are reachable. One that is
/// still joining has nothing to lose.
pub fn has_network(node: &Node) -> bool {
    !node.deleting && node.network_unavailable.as_ref().is_some_and(|it| it.status == Some(false))
}

pub fn pod_ranges(node: &Node) -> impl Iterator<Item = IpNet> {
    node.pod_cidrs.iter().filter_map(|text| text.parse::<IpNet>().ok()).map(|range| range.trunc())
}

/// `selects` is the plugin's node selector.
pub fn changes(
    table: &RouteTable,
    nodes: &[Arc<Node>],
    cluster: &[IpNet],
    selects: impl Fn(&Node) -> bool,
) -> Changes {
    let served: BTreeSet<&str> = table.served.iter().map(String::as_str).collect();
    let routable = |range: &IpNet| {
        table.families.contains(if range.addr().is_ipv4() { &Family::Ipv4 } else { &Family::Ipv6 })
    };
    let mut changes = Changes::default();
    let mut wanted = BTreeMap::new();
    let mut others = BTreeSet::new();
    for node in nodes {
        if !served.contains(&*node.name) || !selects(node) {
            others.extend(pod_ranges(node));
            continue;
        }
        let (ours, skipped): (Vec<_>, Vec<_>) = pod_ranges(node).partition(routable);
        changes.skipped.extend(skipped.iter().map(|range| (node.clone(), *range)));
        others.extend(skipped);
        changes.routed.extend(ours.first().map(|_| node.clone()));
        wanted.extend(ours.into_iter().map(|range| ((range, &*node.name), node)));
    }

    let mut present = BTreeSet::new();
    for route in &table.routes {
        let Ok(destination) = route.destination.parse::<IpNet>().map(|net| net.trunc()) else {
            continue;
        };
        match &route.target {
            Target::Unknown => continue,
            Target::Node(name) if wanted.contains_key(&(destination, name.as_str())) => {
                present.insert((destination, name.as_str()));
                continue;
            }
            Target::Node(_) | Target::Stray => {}
        }
        // A route for a whole cluster range is a summary or a tunnel, not a Node's.
        let inside =
            cluster.iter().any(|range| range.contains(&destination) && *range != destination);
        if inside && !others.contains(&destination) {
            changes.delete.push((route.clone(), destination));
        }
    }
    for (key, node) in wanted {
        let list = if present.contains(&key) { &mut changes.present } else { &mut changes.create };
        list.push((node.clone(), key.0));
    }
    changes
}

/// The new status of `NetworkUnavailable`, if it must change. One that a CNI has set is left alone.
pub fn condition(node: &Node, routed: bool) -> Option<bool> {
    let unavailable = !routed;
    let stays = node.network_unavailable.as_ref().is_some_and(|condition| {
        condition.status == Some(unavailable)
            || ![CREATED, NOT_CREATED, ""].contains(&&*condition.reason)
    });
    (!stays).then_some(unavailable)
}

#[cfg(test)]
mod tests {
    use wasm_ccm_kube::node::Condition;

    use super::*;

    /// Routes are `DESTINATION>TARGET`, where `!` is stray and `?` unknown.
    fn decide(routes: &str) -> (Vec<String>, Vec<String>, Changes) {
        let node = |name: &str, ranges: &[&str]| {
            Arc::new(Node {
                name: name.into(),
                pod_cidrs: ranges.iter().map(|range| (*range).into()).collect(),
                ..Node::default()
            })
        };
        let nodes = [
            node("w1", &["10.244.1.0/24", "fd00:1::/64"]),
            node("elsewhere", &["10.244.2.0/24"]),
            node("new", &[]),
        ];
        let route = |text: &str| {
            let (destination, target) = text.split_once('>').unwrap();
            let target = match target {
                "!" => Target::Stray,
                "?" => Target::Unknown,
                name => Target::Node(name.into()),
            };
            Route { id: text.into(), destination: destination.into(), target }
        };
        let routes = routes.split_whitespace().map(route).collect();
        let table = RouteTable {
            routes,
            families: vec![Family::Ipv4],
            served: vec!["w1".into(), "new".into()],
            options: Vec::new(),
        };
        let changes = changes(&table, &nodes, &["10.244.0.0/16".parse().unwrap()], |_| true);
        let deleted = changes.delete.iter().map(|(route, _)| route.id.clone()).collect();
        (
            deleted,
            changes.create.iter().map(|(node, range)| format!("{range}>{}", node.name)).collect(),
            changes,
        )
    }

    #[test]
    fn only_a_provably_wrong_route_inside_the_cluster_range_is_deleted() {
        let kept = "10.244.1.0/24>w1 10.245.1.0/24>! 10.0.0.0/8>! 10.244.0.0/16>! 192.168.0.0/24>w1 10.244.9.0/24>? 10.244.2.0/24>! junk>!";
        let (deleted, created, _) = decide(&format!("{kept} 10.244.3.0/24>! 10.244.4.0/24>w1"));
        assert_eq!(deleted, ["10.244.3.0/24>!", "10.244.4.0/24>w1"]);
        assert!(created.is_empty());
    }

    #[test]
    fn a_misdirected_route_is_replaced_and_an_unroutable_family_skipped() {
        let (deleted, created, changes) = decide("10.244.1.0/24>!");
        assert_eq!(
            (deleted, created),
            (vec!["10.244.1.0/24>!".to_owned()], vec!["10.244.1.0/24>w1".to_owned()])
        );
        assert_eq!(
            (changes.skipped[0].1, changes.routed.len()),
            ("fd00:1::/64".parse().unwrap(), 1)
        );
    }

    #[test]
    fn only_a_node_with_a_working_network_is_disrupted_by_losing_its_only_route() {
        let disrupted = |routes: &str, unavailable: Option<bool>| {
            let (_, _, mut changes) = decide(routes);
            for (node, _) in &mut changes.create {
                Arc::make_mut(node).network_unavailable = unavailable
                    .map(|status| Condition { status: Some(status), reason: CREATED.into() });
            }
            changes.disrupted().len()
        };
        assert_eq!(disrupted("10.244.1.0/24>!", Some(false)), 1);
        assert_eq!(disrupted("10.244.1.0/24>new", Some(false)), 1);
        assert_eq!(disrupted("10.244.1.0/24>!", Some(true)), 0);
        assert_eq!(disrupted("10.244.1.0/24>!", None), 0);
        assert_eq!(disrupted("10.244.1.0/24>! 10.244.1.0/24>w1", Some(false)), 0);
        assert_eq!(disrupted("10.244.3.0/24>!", Some(false)), 0);
    }

    #[test]
    fn the_condition_changes_only_when_it_is_ours_and_wrong() {
        for (present, routed, expected) in [
            (None, true, Some(false)),
            (Some((true, NOT_CREATED)), true, Some(false)),
            (Some((false, CREATED)), true, None),
            (Some((false, CREATED)), false, Some(true)),
            (Some((false, "CiliumIsUp")), false, None),
            (Some((true, "CalicoIsDown")), true, None),
        ] {
            let network_unavailable = present
                .map(|(status, reason)| Condition { status: Some(status), reason: reason.into() });
            assert_eq!(
                condition(&Node { network_unavailable, ..Node::default() }, routed),
                expected,
                "{present:?}"
            );
        }
    }
}
