//! A balancer goes on serving while its Service or the cloud is at fault.

use wasm_ccm_sdk::{Ensured, Family, LoadBalancers, Port, Service};
use wasm_ccm_sim::gce::{Connection, Fault};

use super::balancers::{annotate, internal, port, service};
use super::*;

#[test]
fn what_cannot_be_built_fails_and_leaves_the_balancer_as_it_is() {
    type Edit = fn(&mut Service);
    let cases: [(bool, Edit, &str); 10] = [
        (false, |s| s.ports.push(Port { protocol: "UDP".into(), ..port(53) }), "one protocol"),
        (false, |s| s.ports[0].protocol = "SCTP".into(), "not SCTP"),
        (false, |s| s.families = vec![Family::Ipv6], "IPv4 only"),
        (false, |s| s.source_ranges = vec!["2001:db8::/32".into()], "no source range is IPv4"),
        (false, |s| s.requested_ip = Some("192.0.2.1".into()), "reserve it"),
        (false, |s| s.requested_ip = Some("\" OR a:*".into()), "must be an IPv4 address"),
        (false, |s| annotate(s, "cloud.google.com/network-tier", "Gold"), "Premium or Standard"),
        (true, |s| s.annotations[0].1 = "INTERNAL".into(), "must be Internal or External"),
        (true, |s| s.requested_ip = Some("192.0.2.1".into()), "outside 10.128.0.0/16"),
        (
            true,
            |s| annotate(s, "networking.gke.io/internal-load-balancer-subnet", "x"),
            "no subnet",
        ),
    ];
    for (is_internal, edit, expected) in cases {
        let (world, nodes) = World::with_three_zones("");
        let mut web = if is_internal { internal(service(1)) } else { service(1) };
        world.ip(&web, &nodes);
        let before = world.cloud.snapshot();
        edit(&mut web);
        let message = world.ensure(&web, &nodes).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
        assert_eq!(world.cloud.snapshot(), before, "{expected}");
    }
}

#[test]
fn members_and_their_firewalls_follow_the_nodes_whatever_else_is_wrong() {
    type Edit = fn(&World, &mut Service);
    let faults: [(Edit, &str); 4] = [
        (|_, s| s.ports.push(Port { protocol: "UDP".into(), ..port(53) }), "one protocol"),
        (|_, s| s.requested_ip = Some("192.0.2.1".into()), "192.0.2.1"),
        (|_, s| s.source_ranges = vec!["2001:db8::/32".into()], "no source range is IPv4"),
        (
            |world, s| {
                s.health_check_node_port = Some(32000);
                world.cloud.inject(Fault::status(403).on("ealthChecks").method("POST"));
            },
            "HTTP 403",
        ),
    ];
    let mut sharing = internal(service(1));
    annotate(&mut sharing, "alpha.cloud.google.com/load-balancer-backend-share", "true");
    for before in [service(1), internal(service(1)), sharing] {
        for (edit, expected) in faults {
            let ((world, mut nodes), mut web) = (World::with_three_zones(""), before.clone());
            let ip = world.ip(&web, &nodes);
            edit(&world, &mut web);
            let (vm, node) = world.node("gpu1", "us-central1-f");
            nodes[0] = node;
            let message = world.ensure(&web, &nodes).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
            assert_eq!(world.members(&web), ["gpu1", "w2", "w3"], "{expected}");
            for (from, port) in [("192.0.2.9", 80), ("35.191.0.1", 10256)] {
                assert!(world.cloud.admits(&vm, &Connection { from, to: &ip, port }), "{expected}");
            }
        }
    }
}

#[test]
fn an_organization_policy_is_a_failure_and_only_a_stale_fingerprint_is_waited_out() {
    let (world, nodes) = World::with_three_zones("");
    world.cloud.forbid_balancers(true);
    let failure = world.ensure(&service(1), &nodes).unwrap_err();
    assert!(failure.message.contains("restrictLoadBalancerCreationForTypes"), "{failure:?}");
    assert!(failure.message.contains("organization policy"), "{failure:?}");
    world.cloud.forbid_balancers(false);
    world.ip(&service(1), &nodes);
    let stale = crate::compute::Error::new(412, "conditionNotMet", "Invalid fingerprint.".into());
    assert_eq!(stale.cause, crate::compute::Cause::Busy);
}

#[test]
fn a_rule_stays_unless_its_successor_may_be_made() {
    type Edit = fn(&mut Service);
    let edits: [Edit; 4] = [
        |s| s.ports.push(port(443)),
        |s| s.ports[0].protocol = "UDP".into(),
        |s| (s.client_ip_affinity, s.ports) = (true, vec![port(80), port(81)]),
        |s| *s = if s.annotations.is_empty() { internal(service(1)) } else { service(1) },
    ];
    type Ban = fn(&sim::Gce);
    let bans: [(Ban, &str); 2] = [
        (|cloud| cloud.forbid_balancers(true), "organization policy"),
        (|cloud| cloud.inject(Fault::status(403).on("forwardingRules").method("POST")), "403"),
    ];
    for before in [service(1), internal(service(1))] {
        for (edit, (ban, expected)) in edits.iter().flat_map(|edit| bans.map(|ban| (edit, ban))) {
            let ((world, nodes), mut web) = (World::with_three_zones(""), before.clone());
            world.ip(&web, &nodes);
            let rule = world.rule(&web);
            ban(&world.cloud);
            edit(&mut web);
            let message = world.ensure(&web, &nodes).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
            assert_eq!(world.rule(&web), rule);
            assert_eq!(world.members(&web), ["w1", "w2", "w3"]);

            world.cloud.forbid_balancers(false);
            world.cloud.clear_faults();
            world.ip(&web, &nodes);
            assert_ne!(world.rule(&web)["id"], rule["id"]);
            assert!(!world.cloud.snapshot().keys().any(|path| path.ends_with("-trial")));
        }
    }
}

#[test]
fn a_full_quota_stops_only_a_successor_of_another_kind() {
    let (world, nodes) = World::with_three_zones("");
    let ip = world.ip(&service(1), &nodes);
    let full = || Fault::error(403, "quotaExceeded").on("forwardingRules").method("POST").times(1);
    world.cloud.inject(full());
    let web = Service { ports: vec![port(80), port(443)], ..service(1) };
    assert_eq!(world.ip(&web, &nodes), ip);
    world.cloud.inject(full());
    world.ensure(&internal(web.clone()), &nodes).unwrap_err();
    assert_eq!(world.rule(&web)["IPAddress"], ip);
}

#[test]
fn a_resource_that_is_never_ready_becomes_a_failure() {
    let (world, nodes) = World::with_three_zones("");
    world.cloud.inject(Fault::error(400, "resourceNotReady").on("targetPools").method("POST"));
    assert!(matches!(world.plugin.ensure(&service(1), &nodes), Ok(Ensured::Pending(_))));
    world.host.advance(Duration::from_secs(180));
    assert!(world.plugin.ensure(&service(1), &nodes).unwrap_err().message.contains("NotReady"));
}

#[test]
fn a_zone_that_is_down_or_a_thinned_list_removes_no_backend() {
    for service in [service(1), internal(service(1))] {
        let (world, mut nodes) = World::with_three_zones("");
        nodes.push(world.node("gpu1", C).1);
        world.ip(&service, &nodes);
        let before = world.cloud.snapshot();
        world.cloud.set_unreachable(C, true);
        assert!(world.warnings(&service, &nodes).contains("zone unreachable: gpu1, w3"));
        world.cloud.set_unreachable(C, false);
        world.cloud.set_lists_empty(true);
        world.ip(&service, &nodes);
        assert_eq!(world.cloud.snapshot(), before);
    }
}

#[test]
fn a_balancer_is_built_while_the_lists_of_all_zones_fail() {
    for service in [service(1), internal(service(1))] {
        let (world, nodes) = World::with_three_zones("");
        world.cloud.inject(Fault::status(503).on("aggregated"));
        assert!(world.warnings(&service, &nodes).starts_with("CleanupFailed"));
        assert_eq!(world.members(&service), ["w1", "w2", "w3"]);
    }
}

#[test]
fn a_hanging_zone_hardly_delays_the_backends_of_the_others() {
    for service in [service(1), internal(service(1))] {
        let (world, mut nodes) = World::with_three_zones("");
        world.ip(&service, &nodes);
        world.hanging.replace(vec!["aggregated/instance", C]);
        nodes.push(world.node("w4", B).1);
        world.host.advance(Duration::ZERO);
        let began_ms = clock::now_ms();
        assert!(matches!(world.plugin.ensure(&service, &nodes), Ok(Ensured::Ready(_))));
        assert!(clock::now_ms() - began_ms <= 6000);
        assert_eq!(world.members(&service), ["w1", "w2", "w3", "w4"]);
    }
}

#[test]
fn a_deletion_waits_for_the_instance_group_of_a_zone_that_is_down() {
    let ((world, nodes), db) = (World::with_three_zones(""), internal(service(1)));
    world.ip(&db, &nodes);
    world.cloud.set_unreachable(C, true);
    assert!(world.plugin.delete(&db).unwrap_err().message.contains(C));
    world.cloud.set_unreachable(C, false);
    world.delete(&db);
    assert!(world.cloud.snapshot().is_empty());
}

#[test]
fn a_zone_that_is_merely_slow_gets_its_backends() {
    let (world, mut nodes) = World::with_three_zones("");
    let web = world.serving(service(1), &nodes);
    nodes.push(world.node("w4", C).1);
    world.hanging.replace(vec!["aggregated/instances", C]);
    world.ip(&Service { ingress: Vec::new(), ..web.clone() }, &nodes);
    // Only a patient list finds out that it answers again.
    world.hanging.take();
    assert_eq!(world.warnings(&web, &nodes), "");
    assert_eq!(world.members(&web), ["w1", "w2", "w3", "w4"]);
}
