//! Routes: whose they are, and writes that are slow, repeated or refused.

use serde_json::json;
use wasm_ccm_sdk::{Failure, Progress, Routes, Target, WantedRoute};
use wasm_ccm_sim::gce::Fault;

use super::*;

const V4: &str = "10.244.1.0/24";
const V6: &str = "fd00:10:244:1::/64";

impl World {
    fn route(&self, node: &Node, destination: &str) -> Result<Progress, Failure> {
        self.host.advance(Duration::from_secs(2));
        let wanted = WantedRoute { node: node.clone(), destination: destination.into() };
        self.plugin.create_routes(&[wanted]).remove(0)
    }

    fn foreign_route(&self, name: &str, description: &str, destination: &str, vm: &Vm) {
        let route = json!({
            "name": name, "description": description, "destRange": destination,
            "nextHopInstance": vm.path(),
        });
        self.cloud.insert("global/routes", route);
    }
}

#[test]
fn both_families_get_a_route_even_if_ipv6_has_upstreams_name() {
    let world = World::new("");
    let ((_, first), (vm, second)) = (world.node("w1", B), world.node("w2", C));
    world.foreign_route(
        &format!("kubernetes-{}", second.uid),
        "k8s-node-route",
        "fd00:2::/64",
        &vm,
    );
    for _ in 0..2 {
        for (node, range) in [(&first, V4), (&first, V6), (&second, "10.244.2.0/24")] {
            assert_eq!(world.route(node, range), Ok(Progress::Done));
        }
    }
    assert_eq!(world.cloud.routes().into_values().collect::<Vec<_>>(), ["w1", "w2", "w1", "w2"]);
    assert!(world.cloud.get(&format!("global/routes/kubernetes-{}", first.uid)).is_some());
    assert!(world.route(&first, "10.244.9.0/24").unwrap_err().message.contains("exists, but"));
    assert_eq!(world.plugin.list_routes(&[first, second]).unwrap().routes.len(), 4);
}

#[test]
fn only_this_clusters_routes_are_listed_and_only_provable_strays_are_stray() {
    let world = World::new("");
    world.cloud.set_page_size(1);
    let [(vm, kept), (destroyed, removed), (_, waiting)] =
        ["w1", "w2", "w3"].map(|n| world.node(n, C));
    let kept = Node { name: "w1.example.com".into(), ..kept };
    for (index, node) in [&kept, &removed, &waiting].into_iter().enumerate() {
        world.route(node, &format!("10.244.{index}.0/24")).unwrap();
    }
    world.foreign_route(
        &format!("kubernetes-eu-{}", kept.uid),
        "k8s-node-route",
        "10.245.0.0/24",
        &vm,
    );
    world.foreign_route(
        "kubernetes-11111111-1111-1111-1111-111111111111",
        "VPN",
        "10.9.0.0/16",
        &vm,
    );
    world.cloud.destroy(&destroyed);

    let table = world.plugin.list_routes(&[kept.clone(), Node::new("w3")]).unwrap();
    let targets: Vec<Target> = table.routes.iter().map(|route| route.target.clone()).collect();
    assert_eq!(targets, [Target::Node(kept.name.clone()), Target::Stray, Target::Unknown]);
    assert_eq!(table.served, [kept.name]);
    for _ in 0..2 {
        assert_eq!(world.plugin.delete_routes(&table.routes[1..2]), [Ok(Progress::Done)]);
        assert_eq!(world.cloud.routes().len(), 4);
    }
}

#[test]
fn the_route_of_a_cluster_with_the_same_name_stays_unless_its_range_is_needed() {
    let world = World::new("");
    let ((_, ours), (vm, theirs)) = (world.node("w1", B), world.node("x1", C));
    world.route(&theirs, V4).unwrap();
    let target = |range: &str| {
        let nodes = [Node { pod_cidrs: vec![range.into()], ..ours.clone() }];
        world.plugin.list_routes(&nodes).unwrap().routes.remove(0).target
    };
    assert_eq!(
        [target("10.244.2.0/24"), target("10.244.1.0/25")],
        [Target::Unknown, Target::Stray]
    );
    world.cloud.destroy(&vm);
    world.cloud.set_unreachable(C, true);
    assert_eq!(target("10.244.2.0/24"), Target::Unknown);
    world.cloud.set_unreachable(C, false);
    assert_eq!(target("10.244.2.0/24"), Target::Stray);
}

#[test]
fn a_slow_operation_is_pending_and_its_failure_is_still_reported() {
    let world = World::new("");
    let (_, node) = world.node("w1", B);
    world.cloud.set_operation_time(Duration::from_secs(35));
    world.cloud.set_quota("routes", 0);
    assert!(matches!(world.route(&node, V4), Ok(Progress::Pending(_))));
    assert!(world.route(&node, V4).unwrap_err().message.contains("Quota 'ROUTES' exceeded"));
    assert_eq!(world.cloud.writes().len(), 1);
}

#[test]
fn a_write_whose_reply_is_lost_is_repeated_under_its_request_id() {
    let world = World::new("");
    let (_, node) = world.node("w1", B);
    world.cloud.inject(Fault::lost_reply().method("POST").times(1));
    assert_eq!(world.route(&node, V4), Ok(Progress::Done));
    let sent = world.cloud.requests().into_iter().filter(|logged| logged.request.is_write());
    assert_eq!(sent.map(|logged| logged.status).collect::<Vec<_>>(), [503, 200]);
}

#[test]
fn with_shared_vpc_routes_live_in_the_host_project() {
    let link =
        "network-name = https://www.googleapis.com/compute/v1/projects/hub/global/networks/default";
    for settings in ["network-project-id = 42", link] {
        let world = World::new(settings);
        world.cloud.add_project("hub", "42");
        let node = node_of(
            &world.cloud.add(Vm { network_project: Some("hub".into()), ..Vm::new("w1", B) }),
        );
        world.route(&node, V4).unwrap();
        assert_eq!(world.cloud.list("projects/hub/global/routes").len(), 1);
        assert_eq!(
            world.plugin.list_routes(&[node]).unwrap().routes[0].target,
            Target::Node("w1".into())
        );
    }
}

#[test]
fn a_large_batch_stays_within_the_request_limit() {
    let world = World::new("");
    world.cloud.set_operation_time(Duration::from_secs(8));
    let wanted = |i: usize| WantedRoute {
        node: world.node(&format!("w{i}"), B).1,
        destination: format!("10.{}.{}.0/24", 240 + i / 256, i % 256),
    };
    let results = world.plugin.create_routes(&(0..1000).map(wanted).collect::<Vec<_>>());
    assert_eq!(results.iter().filter(|result| **result == Ok(Progress::Done)).count(), 150);
    assert!(results.len() == 1000 && results.iter().all(Result::is_ok));
    assert!(world.cloud.requests().len() < 350);
}

#[test]
fn a_range_that_the_machine_owns_needs_no_route() {
    let world = World::new("");
    let vm = world.cloud.add(Vm {
        alias_ranges: vec!["10.9.0.0/28".into(), V4.into()],
        internal_ipv6: Some("fd20:1:2:3:0:1:0:0".into()),
        ..Vm::new("w1", C)
    });
    let owned = [V4, "fd20:1:2:3:0:1::/112"];
    let nodes = [
        Node { pod_cidrs: owned.map(Into::into).into(), ..node_of(&vm) },
        Node { pod_cidrs: vec!["10.244.2.0/24".into()], ..world.node("w2", B).1 },
    ];
    let routes = world.plugin.list_routes(&nodes).unwrap().routes;
    assert_eq!(routes.iter().map(|route| &route.destination).collect::<Vec<_>>(), owned);
    assert!(routes.iter().all(|route| route.target == Target::Node("w1".into())));
    assert_eq!(world.route(&nodes[0], V4), Ok(Progress::Done));

    // A failure would make the Node unavailable.
    world.host.restart();
    world.cloud.set_unreachable(C, true);
    assert!(matches!(world.route(&nodes[0], V4), Ok(Progress::Pending(_))));
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn no_route_is_made_in_a_network_that_the_machine_is_not_in() {
    let world = World::new("project-id = second\nprojects = demo-project");
    world.cloud.add_project("second", "42");
    let failure = world.route(&world.node("w1", B).1, V4).unwrap_err();
    assert!(failure.message.contains("network-name"), "{failure:?}");
    assert_eq!(world.cloud.writes(), [""; 0]);
}
