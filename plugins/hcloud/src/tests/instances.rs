//! Finding servers, and knowing when one is gone.

use wasm_ccm_sdk::{Address, FailureKind, Instance, Instances, Power, Purpose, Query, Verdict};
use wasm_ccm_sim::hcloud::{Fault, RobotServer};

use super::*;

impl World {
    fn ask(&self, purpose: Purpose, nodes: &[Node]) -> Vec<Verdict> {
        self.call().lookup(&Query { max_age_ms: 1, ..Query::new(purpose) }, nodes).unwrap()
    }

    fn lifecycle(&self, node: Node) -> Verdict {
        self.ask(Purpose::Lifecycle, &[node]).remove(0)
    }

    fn describe(&self, node: Node) -> Instance {
        match self.ask(Purpose::Describe, &[node]).remove(0) {
            Verdict::Found(instance) => instance,
            other => panic!("{other:?}"),
        }
    }
}

fn values(addresses: &[Address]) -> Vec<&str> {
    addresses.iter().map(|address| address.value.as_str()).collect()
}

fn failure(verdict: Verdict) -> FailureKind {
    match verdict {
        Verdict::Failed(failure) => failure.kind,
        other => panic!("{other:?}"),
    }
}

fn is_unproven(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Absent(absence) if !absence.complete)
}

fn is_gone(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Gone(_))
}

fn not_ready(id: u64) -> Node {
    Node { ready: false, ..node(id) }
}

fn with_id(id: &str) -> Node {
    Node { provider_id: Some(id.to_owned()), ..Node::new("r1") }
}

#[test]
fn addresses_follow_the_family_and_the_network() {
    let (v4, v6) = ("198.18.0.1", "2001:db8:0:1::1");
    for (config, published, others) in [
        ("", vec!["w1", v4], vec!["10.0.1.1", v6]),
        ("HCLOUD_NETWORK: 7", vec!["w1", v4, "10.0.1.1"], vec![v6]),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY: ipv6", vec!["w1", v6], vec!["10.0.1.1", v4]),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY: dualstack", vec!["w1", v4, v6], vec!["10.0.1.1"]),
    ] {
        let instance = World::new(config, 1).describe(Node::new("w1"));
        assert_eq!(values(&instance.addresses), published, "{config}");
        assert_eq!(values(&instance.other_addresses), others, "{config}");
        assert_eq!(instance.owned_prefixes, ["2001:db8:0:1::/64"]);
        assert_eq!(instance.provider_id, "hcloud://1");
        assert_eq!(instance.zone.as_deref(), Some("fsn1-dc14"));
    }
}

#[test]
fn the_provider_id_decides_and_another_name_earns_a_warning() {
    let world = World::new("", 2);
    world
        .cloud
        .edit_server(2, |it| (it.name, it.status, it.ipv4) = ("rack-a".into(), "off".into(), None));
    let instance = world.describe(Node { name: "w1".into(), ..node(2) });
    assert_eq!((instance.provider_id.as_str(), instance.power), ("hcloud://2", Power::Stopped));
    assert_eq!(instance.warnings, [r#"server 2 is named "rack-a", not "w1""#]);
    assert_eq!(world.lifecycle(with_id("talos://hcloud/10.0.1.1")), Verdict::NotMine);
    assert_eq!(failure(world.lifecycle(with_id("hcloud://x"))), FailureKind::Permanent);
}

#[test]
fn a_server_is_gone_only_if_the_project_records_its_deletion() {
    let world = World::new("", 3);
    world.cloud.transfer_server(2);
    assert_eq!(failure(world.lifecycle(not_ready(2))), FailureKind::Unauthorized);
    assert!(is_unproven(world.lifecycle(Node::new("w9"))));
    world.cloud.destroy_server(3);
    assert!(is_gone(world.lifecycle(node(3))));

    world.describe(node(1));
    assert!(is_unproven(world.lifecycle(not_ready(2))));
    world.host.expire_cache();
    assert!(matches!(world.lifecycle(Node::new("w9")), Verdict::Absent(it) if it.complete));
}

#[test]
fn a_token_for_another_or_an_empty_project_makes_nothing_look_gone() {
    let world = World::new("", 2);
    world.ask(Purpose::Describe, &[node(1), node(2)]);
    world.swap_project();
    // A match by name is no witness.
    world.describe(Node::new("w1"));
    assert_eq!(failure(world.lifecycle(node(2))), FailureKind::Unauthorized);
    world.cloud.add_project(TOKEN, Project::default());
    assert_eq!(failure(world.lifecycle(node(2))), FailureKind::Unauthorized);
    world.cloud.rotate_token(TOKEN);
    assert!(matches!(world.lifecycle(node(2)), Verdict::Found(_)));
}

#[test]
fn no_search_by_name_is_complete_while_a_ready_nodes_server_is_in_another_project() {
    let world = World::new("", 2);
    world.ask(Purpose::Describe, &[node(1), node(2), node(101)]);
    assert!(is_unproven(world.lifecycle(Node::new("w103"))));
    world.cloud.destroy_server(2);
    assert!(is_gone(world.lifecycle(not_ready(2))));
}

#[test]
fn a_token_for_the_clusters_second_project_makes_nothing_of_the_first_look_gone() {
    let world = World::new("", 2);
    world.swap_project();
    world.describe(node(101));
    assert!(world.ask(Purpose::Lifecycle, &[1, 2].map(not_ready)).into_iter().all(is_unproven));
}

#[test]
fn the_actions_are_read_back_to_a_servers_creation_once_for_a_batch_and_not_again_and_again() {
    let world = World::new("", 4);
    let backups =
        |count| (0..count).for_each(|_| world.cloud.record_server_action("create_image", 1));
    world.cloud.destroy_server(2);
    backups(800);
    world.cloud.record_server_action("create_server", 3);
    world.cloud.destroy_server(4);
    backups(120);
    world.cloud.transfer_server(3);
    world.describe(node(1));
    let ask = |ids: &[u64]| {
        world.cloud.clear_log();
        let nodes: Vec<Node> = ids.iter().copied().map(not_ready).collect();
        let gone: Vec<_> = world.ask(Purpose::Lifecycle, &nodes).into_iter().map(is_gone).collect();
        (gone, world.cloud.requests().iter().filter(|it| it.path.ends_with("actions")).count())
    };
    assert_eq!(ask(&[3, 4]), (vec![false, true], 3));
    assert_eq!(ask(&[3]), (vec![false], 1));
    assert_eq!(ask(&[2]), (vec![true], 19));
}

#[test]
fn errors_and_partial_lists_make_nothing_look_gone() {
    for (fault, kind) in [
        (Fault::new("", 401, "unauthorized"), FailureKind::Unauthorized),
        (Fault::new("", 403, "forbidden"), FailureKind::Unauthorized),
        (Fault::new("", 429, "rate_limit_exceeded"), FailureKind::Throttled),
        (Fault::new("", 404, "not_found"), FailureKind::Permanent),
        (Fault::new("page=2", 503, "unavailable"), FailureKind::Retryable),
    ] {
        let world = World::new("", 60);
        let nodes = [node(1), node(60)];
        assert!(
            world.ask(Purpose::Describe, &nodes).iter().all(|it| matches!(it, Verdict::Found(_)))
        );
        world.cloud.fail(fault);
        assert_eq!(failure(world.ask(Purpose::Lifecycle, &nodes).remove(1)), kind);
    }
}

#[test]
fn one_list_serves_many_nodes_and_one_node_needs_no_long_list() {
    let world = World::new("", 120);
    let query = Query { max_age_ms: 10_000, ..Query::new(Purpose::Describe) };
    let nodes: Vec<Node> = (1..=120).map(node).collect();
    for _ in 0..3 {
        let verdicts = world.call().lookup(&query, &nodes).unwrap();
        assert!(verdicts.iter().all(|verdict| matches!(verdict, Verdict::Found(_))));
    }
    assert_eq!(world.cloud.requests().len(), 3);
    assert_eq!(world.describe(Node::new("w99")).provider_id, "hcloud://99");
    assert_eq!(world.cloud.requests().len(), 4);
}

#[test]
fn a_low_budget_spaces_out_routine_checks_but_not_new_nodes() {
    let world = World::new("", 2);
    world.cloud.edit(|project| project.remaining = 100.0);
    let answered = (0..40).filter(|_| matches!(world.lifecycle(node(1)), Verdict::Found(_)));
    assert_eq!(answered.count(), 10);
    world.lifecycle(node(1));
    assert_eq!(world.describe(Node::new("w2")).provider_id, "hcloud://2");
}

#[test]
fn robot_servers_are_described_and_survive_a_new_name() {
    let world = World::new("ROBOT_ENABLED: true\nHCLOUD_INSTANCES_ADDRESS_FAMILY: dualstack", 1);
    let servers = [(5, "r1"), (6, "w1")].map(|(id, name)| (id, RobotServer::new(id, name)));
    world.cloud.edit(|project| project.robot_servers = servers.into());
    let instance =
        world.describe(Node { provided_ips: vec!["10.0.2.5".into()], ..Node::new("r1") });
    assert_eq!(values(&instance.addresses), ["r1", "2001:db8:2:5::1", "198.19.0.5", "10.0.2.5"]);
    assert!(!instance.addresses[3].verified);
    let labels = [instance.zone, instance.region, instance.instance_type].map(Option::unwrap);
    assert_eq!(labels, ["nbg1-dc1", "nbg1", "Server-Auction"]);
    assert_eq!(failure(world.lifecycle(Node::new("w1"))), FailureKind::Permanent);

    assert_eq!(failure(world.lifecycle(with_id("hrobot://9"))), FailureKind::Unauthorized);
    world.cloud.edit(|project| project.robot_servers.get_mut(&6).unwrap().running = false);
    let renamed = world.lifecycle(with_id("hcloud://bm-6"));
    assert!(matches!(renamed, Verdict::Found(it) if it.power == Power::Stopped));
    assert_eq!(instance.instance_id.as_deref(), Some("5"));
    let once_found = Node { instance_id: Some("9".into()), ..with_id("hrobot://9") };
    assert!(is_unproven(world.lifecycle(once_found)));
}

#[test]
fn lookups_without_a_cache_keep_to_robots_limit() {
    let world = World::new("ROBOT_ENABLED: true", 1);
    world.cloud.edit(|project| project.robot_servers.insert(5, RobotServer::new(5, "r1")));
    for _ in 0..90 {
        world.host.expire_cache();
        world.call().lookup(&Query::new(Purpose::Lifecycle), &[with_id("hrobot://5")]).unwrap();
    }
    assert_eq!(world.cloud.requests().iter().filter(|it| it.path == "/robot/server").count(), 2);
}

#[test]
fn a_refused_robot_login_is_not_repeated_and_spares_cloud_nodes() {
    let world = World::new("ROBOT_ENABLED: true", 1);
    world.cloud.fail(Fault::new("/robot", 401, "UNAUTHORIZED"));
    for _ in 0..5 {
        world.host.expire_cache();
        let mut verdicts = world.ask(Purpose::Lifecycle, &[node(1), with_id("hrobot://5")]);
        assert_eq!(failure(verdicts.remove(1)), FailureKind::Unauthorized);
        assert!(matches!(verdicts[0], Verdict::Found(_)));
    }
    assert_eq!(world.cloud.requests().iter().filter(|it| it.status == 401).count(), 1);
}
