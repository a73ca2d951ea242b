//! Pod routes.

use wasm_ccm_sdk::{FailureKind, Family, Progress, Routes, Target, WantedRoute, value_of};
use wasm_ccm_sim::hcloud::Fault;

use super::*;

fn wanted(id: u64) -> WantedRoute {
    WantedRoute { destination: node(id).pod_cidrs.remove(0), node: node(id) }
}

#[test]
fn routes_are_matched_by_id_and_only_provable_strays_are_called_so() {
    let world = World::new("HCLOUD_NETWORK: pods", 3);
    let created = world.call().create_routes(&[1, 2, 3, 1].map(wanted));
    assert_eq!(created, vec![Ok(Progress::Done); 4]);
    assert_eq!(world.cloud.writes().len(), 3);

    world.cloud.edit_server(1, |server| server.name = "renamed".into());
    world.cloud.destroy_server(2);
    world.cloud.destroy_server(3);
    world.host.restart();
    let table = world.call().list_routes(&[node(1), node(2), Node::new("new")]).unwrap();
    let targets: Vec<_> = table.routes.iter().map(|route| route.target.clone()).collect();
    assert_eq!(targets, [Target::Node("w1".into()), Target::Unknown, Target::Stray]);
    assert_eq!(
        (table.families, table.served),
        (vec![Family::Ipv4], vec!["w1".into(), "w2".into()])
    );

    for _ in 0..2 {
        assert_eq!(world.call().delete_routes(&table.routes[2..]), [Ok(Progress::Done)]);
    }
    assert_eq!(world.cloud.routes(NETWORK).len(), 2);
}

#[test]
fn a_route_to_a_living_server_outside_the_cluster_stays_until_its_range_is_needed() {
    let world = World::new("HCLOUD_NETWORK: pods", 2);
    world.call().create_routes(&[wanted(2)]);
    let target = |range: &str| {
        let nodes = [Node { pod_cidrs: vec![range.into()], ..node(1) }];
        world.call().list_routes(&nodes).unwrap().routes.remove(0).target
    };
    assert_eq!(target("10.244.1.0/24"), Target::Unknown);
    for range in ["10.244.2.0/24", "10.244.2.128/25", "10.244.2.0/23"] {
        assert_eq!(target(range), Target::Stray, "{range}");
    }
    world.cloud.destroy_server(2);
    world.host.advance(Duration::from_secs(10));
    assert_eq!(target("10.244.1.0/24"), Target::Stray);
}

#[test]
fn the_table_names_its_network_and_a_period_that_the_budget_can_bear() {
    for (servers, period) in [(1, "40000"), (120, "80000")] {
        let world = World::new("HCLOUD_NETWORK: pods", servers);
        let options = world.call().list_routes(&[node(1)]).unwrap().options;
        let values = ["network", "min-resync-ms"].map(|key| value_of(&options, key));
        assert_eq!(values, ["7", period].map(Some));
    }
}

#[test]
fn the_routes_of_another_project_are_never_strays() {
    let world = World::new("HCLOUD_NETWORK: pods", 1);
    world.swap_project();
    assert_eq!(world.call().list_routes(&[node(1)]).unwrap_err().kind, FailureKind::Unauthorized);
    let table = world.call().list_routes(&[Node::new("w1")]).unwrap();
    assert_eq!(table.routes[0].target, Target::Unknown);
}

#[test]
fn no_route_is_made_in_another_network_than_the_one_that_was_listed() {
    let world = World::new("HCLOUD_NETWORK: pods", 1);
    world.call().list_routes(&[node(1), node(101)]).unwrap();
    world.swap_project();
    let failure = world.call().create_routes(&[wanted(101)]).remove(0).unwrap_err();
    assert!(failure.message.contains("is now network 70"), "{failure:?}");
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn a_locked_network_or_a_slow_action_is_pending_and_one_bad_route_spares_the_rest() {
    let world = World::new("HCLOUD_NETWORK: pods", 3);
    world.cloud.fail(Fault::new("add_route", 423, "locked").times(4));
    let results = world.call().create_routes(&[1, 2].map(wanted));
    assert!(results.iter().all(|it| matches!(it, Ok(Progress::Pending(_)))), "{results:?}");

    let overlapping = WantedRoute { destination: "10.0.1.0/24".into(), node: node(1) };
    let results = world.call().create_routes(&[overlapping, wanted(2)]);
    assert!(results[0].as_ref().unwrap_err().message.contains("overlaps a subnet"));
    assert_eq!(results[1], Ok(Progress::Done));

    world.cloud.edit(|project| project.action_time = Duration::from_secs(3600));
    assert!(matches!(world.call().create_routes(&[wanted(3)])[0], Ok(Progress::Pending(_))));
    assert!(!wasm_ccm_sdk::clock::remaining().is_zero());
}

#[test]
fn without_a_network_there_are_no_routes_and_no_requests() {
    for config in ["", "HCLOUD_NETWORK: pods\nHCLOUD_NETWORK_ROUTES_ENABLED: false"] {
        let world = World::new(config, 1);
        assert_eq!(world.call().list_routes(&[node(1)]).unwrap().families, []);
        assert!(world.cloud.requests().is_empty());
    }
}
