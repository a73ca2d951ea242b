use proptest::prelude::*;
use wasm_ccm_kube::node::Taint;

use super::*;

const QUARTER: Share = Share { no_execute: 25, other: 25 };

fn evict() -> Disruption {
    Disruption::AddTaint("drain:NoExecute".into())
}

fn unlabel() -> Disruption {
    Disruption::RemoveLabel("rack".into())
}

/// Nodes that take whatever the account allows.
struct Cluster {
    nodes: Vec<Node>,
    account: Account,
    share: Share,
}

impl Cluster {
    fn of(count: usize) -> Self {
        let node = |index| Node {
            name: format!("w{index}").as_str().into(),
            labels: [("rack", "r1")].into_iter().collect(),
            ..Node::default()
        };
        Self { nodes: (0..count).map(node).collect(), account: Account::default(), share: QUARTER }
    }

    /// Returns whether the Node has the change afterwards.
    fn want(&mut self, index: usize, change: &Disruption, is_explained: bool) -> bool {
        let (count, node) = (self.nodes.len(), &mut self.nodes[index]);
        let mut wanted = Wanted::new();
        if change.is_absent_from(node) {
            wanted.insert(change.clone(), is_explained);
        }
        if !self.account.review(node, Scope::Nodes, &wanted, self.share, || count).held.is_empty() {
            return false;
        }
        match change {
            Disruption::AddTaint(taint) => {
                node.taints = Taint::from_identity(taint, "").into_iter().collect()
            }
            Disruption::RemoveTaint(_) => node.taints = Box::default(),
            _ => node.labels = Default::default(),
        }
        self.account.review(node, Scope::Nodes, &Wanted::new(), self.share, || count);
        true
    }

    fn sweep(&mut self, change: &Disruption, is_explained: bool) -> usize {
        (0..self.nodes.len()).filter(|index| self.want(*index, change, is_explained)).count()
    }

    fn pass(&mut self, time: Duration) {
        let by_id = |node: &Node| (NodeId::of(&node.name), Arc::new(node.clone()));
        let nodes = self.nodes.iter().map(by_id).collect();
        self.account.expire(&nodes, Instant::now());
        self.account.expire(&nodes, Instant::now() + time);
    }

    fn restart(&mut self) {
        let stored = serde_json::to_string(&self.account).unwrap();
        self.account = serde_json::from_str(&stored).unwrap();
    }
}

#[test]
fn a_quarter_and_always_one_may_be_hit() {
    for (nodes, share, expected) in [(22, 25, 5), (3, 25, 1), (8, 50, 4), (8, 0, 0), (8, 100, 8)] {
        let mut cluster = Cluster::of(nodes);
        cluster.share = Share { no_execute: share, other: share };
        assert_eq!(cluster.sweep(&evict(), false), expected, "{share}% of {nodes}");
    }
}

#[test]
fn an_edit_explains_a_removal_but_neither_an_eviction_nor_what_was_held_before_it() {
    assert_eq!(Cluster::of(8).sweep(&unlabel(), true), 8);
    assert_eq!(Cluster::of(8).sweep(&evict(), true), 2);
    let mut cluster = Cluster::of(8);
    assert_eq!([false, true].map(|edited| cluster.sweep(&unlabel(), edited)), [2, 2]);
}

#[test]
fn neither_time_nor_a_restart_nor_new_nodes_release_a_held_change() {
    let mut cluster = Cluster::of(8);
    cluster.sweep(&unlabel(), false);
    let hold = cluster.account.hold();
    cluster.restart();
    cluster.pass(100 * HIT_COUNTS_FOR);
    assert_eq!(cluster.account.hold(), hold);
    cluster.nodes.drain(..2);
    cluster.nodes.extend(Cluster::of(100).nodes.split_off(8));
    cluster.pass(100 * HIT_COUNTS_FOR);
    assert_eq!(cluster.sweep(&unlabel(), false), 0);
}

#[test]
fn a_long_hold_that_ends_for_a_moment_lets_no_second_quarter_through() {
    let mut cluster = Cluster::of(8);
    cluster.sweep(&unlabel(), false);
    cluster.pass(2 * HIT_COUNTS_FOR);
    for node in &cluster.nodes {
        cluster.account.review(node, Scope::Nodes, &Wanted::new(), QUARTER, || 8);
    }
    assert_eq!(cluster.account.hold(), None);
    cluster.pass(2 * HIT_COUNTS_FOR);
    assert_eq!(cluster.sweep(&unlabel(), false), 2);
}

#[test]
fn a_hit_stops_counting_after_an_hour_but_an_eviction_only_with_its_taint() {
    for (change, expected) in [(unlabel(), true), (evict(), false)] {
        let mut cluster = Cluster::of(4);
        assert!(cluster.want(0, &change, false));
        cluster.pass(2 * HIT_COUNTS_FOR);
        assert_eq!(cluster.want(1, &change, false), expected, "{change}");
    }
    let mut cluster = Cluster::of(4);
    for index in 0..4 {
        assert!(cluster.want(index, &evict(), false), "one at a time");
        assert!(cluster.want(index, &evict().opposite().unwrap(), false));
    }
}

#[test]
fn an_approval_fits_that_very_change_once() {
    let mut cluster = Cluster::of(8);
    (0..5).for_each(|index| _ = cluster.want(index, &evict(), false));
    let early = cluster.account.hold().unwrap();
    cluster.sweep(&evict(), false);
    let hold = cluster.account.hold().unwrap();
    assert_eq!((hold.nodes, hold.changes.join("")), (6, "add the taint drain:NoExecute".into()));
    assert!(!hold.is_approved_by(&early.id) && early.is_approved_by(&hold.id));
    assert!(hold.is_approved_by(&hold.id) && !hold.is_approved_by(""));

    cluster.account.approve();
    cluster.restart();
    assert_eq!((cluster.sweep(&evict(), false), cluster.account.has_marks()), (8, false));
    cluster.nodes = Cluster::of(8).nodes;
    assert_eq!(cluster.sweep(&evict(), false), 2);
    assert!(!cluster.account.hold().unwrap().is_approved_by(&hold.id));
}

#[test]
fn a_raised_share_lets_that_many_more_through() {
    let mut cluster = Cluster::of(8);
    cluster.sweep(&evict(), false);
    assert!(!cluster.account.follow_share(QUARTER));
    cluster.share.no_execute = 50;
    assert!(cluster.account.follow_share(cluster.share));
    assert_eq!(cluster.sweep(&evict(), false), 4);
}

#[test]
fn a_held_change_of_the_largest_cluster_takes_a_sixth_of_an_object_s_annotations() {
    let mut cluster = Cluster::of(5000);
    cluster.sweep(&unlabel(), false);
    assert!(serde_json::to_string(&cluster.account).unwrap().len() < (256 << 10) / 6);
}

#[test]
fn a_stored_account_opens_whole_and_its_hold_keeps_its_id() {
    let stored = include_str!("../../../../../tests/frozen/guard-account.json");
    let account: Account = serde_json::from_str(stored).unwrap();
    assert_eq!(account.hold().unwrap().id, "9e93f94f-2");
    assert!(account.held_on("w1").eq([&evict(), &unlabel()]));
    let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(as_json(&serde_json::to_string(&account).unwrap()), as_json(stored));
}

proptest! {
    #![proptest_config(wasm_ccm_testing::seeded())]

    #[test]
    fn no_order_of_wishes_edits_and_restarts_evicts_more_than_the_share(
        nodes in 1..20usize,
        steps in prop::collection::vec((0..20usize, 0..5, any::<bool>()), 0..100),
    ) {
        let mut cluster = Cluster::of(nodes);
        for (index, step, is_explained) in steps {
            match step {
                0 => cluster.restart(),
                1 => cluster.pass(2 * HIT_COUNTS_FOR),
                2 => _ = cluster.want(index % nodes, &evict().opposite().unwrap(), is_explained),
                _ => _ = cluster.want(index % nodes, &evict(), is_explained),
            }
            let evicted = cluster.nodes.iter().filter(|node| node.has_taint("drain")).count();
            prop_assert!(evicted <= (nodes / 4).max(1));
        }
    }
}
