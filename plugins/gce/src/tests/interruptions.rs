//! A balancer converges from a stop after any write, without a leak or a new address.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasm_ccm_sdk::{Ensured, Ingress, LoadBalancers, Progress, Service};

use super::balancers::{annotate, internal, port, service};
use super::*;

pub type Edit = fn(&World, &mut Service, &mut Vec<Node>);

/// Each change, and whether the address must survive it.
pub const CHANGES: [(&str, Edit, bool); 10] = [
    ("ports", |_, service, _| service.ports.extend((1..7).map(port)), true),
    ("protocol", |_, service, _| service.ports[0].protocol = "UDP".into(), true),
    ("affinity", |_, service, _| service.client_ip_affinity = true, true),
    ("sources", |_, service, _| service.source_ranges = vec!["192.0.2.0/24".into()], true),
    (
        "traffic policy",
        |_, s, _| s.health_check_node_port = s.health_check_node_port.xor(Some(31000)),
        true,
    ),
    ("nodes", |world, _, nodes| nodes[0] = world.node("w9", "us-central1-f").1, true),
    (
        "sharing",
        |_, s, _| annotate(s, "alpha.cloud.google.com/load-balancer-backend-share", "true"),
        true,
    ),
    ("ports at a promoted address", promote_and_add_port, true),
    ("tier", |_, service, _| annotate(service, "cloud.google.com/network-tier", "Standard"), false),
    ("type", |_, service, _| switch_type(service), false),
];

fn switch_type(service: &mut Service) {
    *service = match service.annotations.is_empty() {
        true => internal(service.clone()),
        false => Service { annotations: Vec::new(), ..service.clone() },
    };
}

fn promote_and_add_port(world: &World, service: &mut Service, _: &mut Vec<Node>) {
    let rule = world.rule(service);
    let address = json!({
        "name": "promoted", "address": rule["IPAddress"], "addressType": rule["loadBalancingScheme"],
        "subnetwork": rule["subnetwork"],
    });
    world.cloud.insert("regions/us-central1/addresses", address);
    service.ports.push(port(443));
}

pub fn variants() -> [Service; 4] {
    let local = Service { health_check_node_port: Some(32000), ..service(1) };
    [service(1), internal(service(1)), local.clone(), internal(local)]
}

/// The resources without what differs between two equally good runs.
fn shape(world: &World, ip: &str) -> BTreeMap<String, Value> {
    let normalize = |(path, resource): (String, Value)| {
        let mut resource: Value =
            serde_json::from_str(&resource.to_string().replace(ip, "IP")).unwrap();
        for field in ["id", "creationTimestamp", "fingerprint"] {
            resource[field] = Value::Null;
        }
        (path, resource)
    };
    world.cloud.snapshot().into_iter().map(normalize).collect()
}

/// Runs `act` until the cloud has seen `writes` writes, and restarts the host.
/// Returns false if it finished with fewer.
fn interrupt(world: &World, writes: usize, mut act: impl FnMut() -> bool) -> bool {
    world.cloud.stop_after_writes(writes);
    while !world.cloud.is_stopped() && !act() {
        world.host.advance(Duration::from_secs(2));
    }
    let stopped = world.cloud.is_stopped();
    world.cloud.resume();
    world.host.restart();
    stopped
}

/// Operations outlast the restart, so the next pass meets resources that are not ready.
fn slow_world() -> (World, Vec<Node>) {
    let (world, nodes) = World::with_three_zones("");
    world.cloud.set_operation_time(Duration::from_secs(5));
    (world, nodes)
}

fn is_ready(world: &World, service: &Service, nodes: &[Node]) -> bool {
    match world.plugin.ensure(service, nodes) {
        Ok(ensured) => matches!(ensured, Ensured::Ready(_)),
        Err(failure) => world.cloud.is_stopped() || panic!("{failure:?}"),
    }
}

fn assert_settled(world: &World, service: &Service, nodes: &[Node], case: &str) {
    world.cloud.clear_log();
    world.host.restart();
    assert!(is_ready(world, service, nodes), "{case}");
    assert_eq!(world.cloud.writes(), [""; 0], "{case}");
}

#[test]
fn an_interrupted_creation_is_finished_or_cleaned_up() {
    for service in variants() {
        let (world, nodes) = slow_world();
        let expected = shape(&world, &world.ip(&service, &nodes));
        for writes in 1.. {
            let (world, nodes) = slow_world();
            if !interrupt(&world, writes, || is_ready(&world, &service, &nodes)) {
                assert!(writes > expected.len());
                break;
            }
            let first = world.rule(&service)["IPAddress"].clone();
            let ip = world.ip(&service, &nodes);
            assert!(first.is_null() || first == ip, "after {writes}");
            assert_eq!(shape(&world, &ip), expected, "after {writes}");
            assert_settled(&world, &service, &nodes, &format!("after {writes}"));

            let (world, nodes) = slow_world();
            interrupt(&world, writes, || is_ready(&world, &service, &nodes));
            world.delete(&service);
            assert_eq!(world.cloud.snapshot(), BTreeMap::new(), "abandoned after {writes}");
        }
    }
}

#[test]
fn an_interrupted_update_keeps_the_address_and_leaks_nothing() {
    for (variant, before) in variants().into_iter().enumerate() {
        for (name, edit, keeps_address) in CHANGES {
            let prepare = || {
                let ((world, mut nodes), mut service) = (slow_world(), before.clone());
                let ip = world.ip(&service, &nodes);
                service.ingress =
                    vec![Ingress { ip: Some(ip.clone()), hostname: None, proxy: false }];
                edit(&world, &mut service, &mut nodes);
                (world, service, nodes, ip)
            };
            let (world, service, nodes, _) = prepare();
            let expected = shape(&world, &world.ip(&service, &nodes));
            world.delete(&service);
            assert!(
                world.cloud.snapshot().keys().all(|path| path.ends_with("/promoted")),
                "{name}"
            );
            for writes in 1.. {
                let case = format!("variant {variant}, {name}, after {writes}");
                let (world, service, nodes, old_ip) = prepare();
                if !interrupt(&world, writes, || is_ready(&world, &service, &nodes)) {
                    break;
                }
                let ip = world.ip(&service, &nodes);
                assert!(ip == old_ip || !keeps_address, "{case}");
                assert_eq!(shape(&world, &ip), expected, "{case}");
                assert_settled(&world, &service, &nodes, &case);
            }
        }
    }
}

#[test]
fn an_interrupted_deletion_leaves_nothing_and_spares_the_neighbour() {
    for (doomed, neighbour) in variants()
        .iter()
        .flat_map(|d| [(d, None), (d, Some(service(2))), (d, Some(internal(service(2))))])
    {
        for writes in 1.. {
            let (world, nodes) = slow_world();
            neighbour.iter().for_each(|neighbour| drop(world.ip(neighbour, &nodes)));
            let expected: Vec<String> = world.cloud.snapshot().into_keys().collect();
            world.ip(doomed, &nodes);
            // It may have become a ClusterIP Service, which says nothing about its balancer.
            let bare = service(1);
            let stopped =
                interrupt(&world, writes, || world.plugin.delete(&bare) == Ok(Progress::Done));
            world.delete(&bare);
            assert_eq!(
                world.cloud.snapshot().into_keys().collect::<Vec<_>>(),
                expected,
                "after {writes}"
            );
            neighbour
                .iter()
                .for_each(|neighbour| assert_settled(&world, neighbour, &nodes, "neighbour"));
            if !stopped {
                assert!(writes > 3);
                break;
            }
        }
    }
}

#[test]
fn a_balancer_that_only_its_past_allows_survives_the_replacement_of_its_rule() {
    let cases = [
        (service(1), "cloud.google.com/l4-rbs", "enabled"),
        (service(1), "networking.gke.io/load-balancer-type", "INTERNAL"),
        (internal(service(1)), "alpha.cloud.google.com/load-balancer-backend-share", "true"),
    ];
    for (before, key, value) in cases {
        for writes in 1.. {
            let ((mut world, nodes), mut service) = (slow_world(), before.clone());
            let ip = world.ip(&service, &nodes);
            service.ingress = vec![Ingress { ip: Some(ip.clone()), hostname: None, proxy: false }];
            world.plugin.config.alpha_features.push("ILBSubsets".into());
            annotate(&mut service, key, value);
            service.client_ip_affinity = true;
            let stopped = interrupt(&world, writes, || is_ready(&world, &service, &nodes));
            assert_eq!(world.ip(&service, &nodes), ip, "{key}, after {writes}");
            if !stopped {
                assert!(writes > 3);
                break;
            }
        }
    }
}
