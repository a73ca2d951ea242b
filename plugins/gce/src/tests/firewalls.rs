//! Who can reach a balancer.

use serde_json::json;
use wasm_ccm_sdk::{LoadBalancers, Port, Progress, Service};
use wasm_ccm_sim::gce::{Connection, Fault};

use super::balancers::{CLUSTER, annotate, firewall_of, internal, port, service};
use super::*;

const FRIEND: &str = "192.0.2.9";
const STRANGER: &str = "203.0.113.9";

fn restricted() -> Service {
    Service { source_ranges: vec!["192.0.2.0/24".into()], ..service(1) }
}

impl World {
    fn admits(&self, vm: &Vm, from: &str, to: &str) -> bool {
        self.cloud.admits(vm, &Connection { from, to, port: 80 })
    }

    /// A rule that many networks have, and that knows nothing of a Service's source ranges.
    fn allow_http_from_anywhere(&self) {
        let rule = json!({"name": "http", "allowed": [{"IPProtocol": "tcp", "ports": ["80"]}]});
        self.cloud.insert("global/firewalls", rule);
    }

    fn on_shared_vpc() -> (Self, Vm) {
        let world = World::new("network-project-id = hub");
        world.cloud.add_project("hub", "42");
        let vm = world.cloud.add(Vm { network_project: Some("hub".into()), ..Vm::new("w1", B) });
        (world, vm)
    }
}

#[test]
fn a_disabled_rule_stays_disabled_and_the_service_says_so() {
    for mut web in [service(1), internal(service(1))] {
        let (world, nodes) = World::with_three_zones("");
        world.ip(&web, &nodes);
        let firewalls = || world.cloud.list("global/firewalls");
        for rule in firewalls() {
            world.cloud.edit(rule["selfLink"].as_str().unwrap(), |it| it["disabled"] = json!(true));
        }
        web.ports.push(port(443));
        assert_eq!(world.warnings(&web, &nodes).matches("FirewallDisabled").count(), 2);
        assert!(firewalls().iter().all(|rule| rule["disabled"] == true));
    }
}

#[test]
fn listed_ports_and_service_accounts_as_targets_are_left_as_they_are() {
    let (world, nodes) = World::with_three_zones("");
    let web = Service { ports: [80, 81].map(port).into(), ..service(1) };
    world.ip(&web, &nodes);
    world.cloud.edit(&firewall_of(&web), |rule| {
        rule["allowed"][0]["ports"] = json!(["81", "80"]);
        (rule["targetTags"], rule["targetServiceAccounts"]) = (json!([]), json!(["nodes@demo"]));
    });
    world.cloud.clear_log();
    world.ip(&web, &nodes);
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn the_deny_rule_shuts_out_what_other_rules_admit_and_never_the_services_own_traffic() {
    for writes in 1.. {
        let (world, web) = (World::new(""), restricted());
        let (vm, node) = world.node("w1", B);
        let nodes = [node];
        world.allow_http_from_anywhere();
        let ip = world.ip(&web, &nodes);
        assert!(world.admits(&vm, STRANGER, &ip));
        world.host.option("enable-l4-deny-firewall", "true");
        world.cloud.stop_after_writes(writes);
        let is_done = world.ensure(&web, &nodes).is_ok();
        let probe = Connection { from: "35.191.0.1", to: &ip, port: 10256 };
        assert!(world.admits(&vm, FRIEND, &ip) && world.cloud.admits(&vm, &probe), "{writes}");
        if is_done {
            assert!(!world.admits(&vm, STRANGER, &ip));
            break;
        }
    }
}

#[test]
fn a_deny_rule_that_exists_follows_the_balancer_until_the_rollback_flag_removes_it() {
    let (world, mut nodes) = World::with_three_zones("");
    let mut web = restricted();
    world.allow_http_from_anywhere();
    let deny = json!({
        "name": format!("k8s-fw-{}-deny", web.balancer_name), "targetTags": ["w"],
        "destinationRanges": [world.ip(&web, &nodes)], "denied": [{"IPProtocol": "all"}],
    });
    world.cloud.insert("global/firewalls", deny);
    let (vm, node) = world.node("gpu1", B);
    nodes.push(node);
    annotate(&mut web, "cloud.google.com/network-tier", "Standard");
    let ip = world.ip(&web, &nodes);
    assert_eq!([FRIEND, STRANGER].map(|from| world.admits(&vm, from, &ip)), [true, false]);

    world.host.option("enable-l4-deny-firewall-rollback-cleanup", "true");
    world.ip(&web, &nodes);
    assert!(world.admits(&vm, STRANGER, &ip));
    world.host.option("enable-l4-deny-firewall", "true");
    world.ip(&web, &nodes);
    assert!(!world.admits(&vm, STRANGER, &ip));
    world.delete(&web);
    assert_eq!(world.cloud.snapshot().len(), 1);
}

#[test]
fn a_service_that_cannot_be_built_is_narrowed_but_never_opened() {
    let (world, mut web) = (World::new(""), service(1));
    let (vm, node) = world.node("w1", B);
    let nodes = [node];
    let ip = world.ip(&web, &nodes);
    web.ports.push(Port { protocol: "UDP".into(), ..port(53) });
    for ranges in [&["192.0.2.0/24"][..], &["0.0.0.0/0"], &[]] {
        web.source_ranges = ranges.iter().map(|range| range.to_string()).collect();
        world.ensure(&web, &nodes).unwrap_err();
        assert_eq!([FRIEND, STRANGER].map(|from| world.admits(&vm, from, &ip)), [true, false]);
    }
}

#[test]
fn on_shared_vpc_a_rule_that_admits_too_many_is_not_ready() {
    let (world, vm) = World::on_shared_vpc();
    let mut nodes = vec![node_of(&vm)];
    world.ip(&service(1), &nodes);
    world.cloud.inject(Fault::status(403).on("firewalls").method("PATCH"));
    nodes.push(node_of(&world.cloud.add(Vm { name: "w2".into(), ..vm })));
    let message = world.ensure(&restricted(), &nodes).unwrap_err().message;
    assert!(message.starts_with("SourceRangesNotEnforced"), "{message}");
    assert!(message.contains("--source-ranges=192.0.2.0/24"), "{message}");
    assert_eq!(world.members(&service(1)), ["w1", "w2"]);
}

#[test]
fn on_shared_vpc_no_deny_rule_is_made_before_an_administrator_has_raised_the_others() {
    let (world, vm) = World::on_shared_vpc();
    let nodes = [node_of(&vm)];
    let ip = world.ip(&service(1), &nodes);
    world.cloud.inject(Fault::status(403).on("firewalls").method("PATCH"));
    world.host.option("enable-l4-deny-firewall", "true");
    assert!(world.warnings(&service(1), &nodes).contains("--priority=999"));
    assert!(world.admits(&vm, FRIEND, &ip));
}

#[test]
fn on_shared_vpc_a_rule_that_may_not_be_deleted_is_reported_before_the_service_goes() {
    let (world, vm) = World::on_shared_vpc();
    world.ip(&service(1), &[node_of(&vm)]);
    world.cloud.inject(Fault::status(403).on("firewalls").method("DELETE"));
    let message = world.plugin.delete(&service(1)).unwrap_err().message;
    assert!(message.contains("firewall-rules delete k8s-fw-a0"), "{message}");
    assert_eq!(world.plugin.delete(&service(1)), Ok(Progress::Done));
}

#[test]
fn the_sources_of_health_checks_follow_the_flag() {
    let (world, nodes) = World::with_three_zones("");
    world.host.option("cloud-provider-gce-lb-src-cidrs", "198.51.100.7/24,2001:db8::/32");
    world.ip(&service(1), &nodes);
    let rule = world.cloud.get(&format!("global/firewalls/k8s-{CLUSTER}-node-http-hc")).unwrap();
    assert_eq!(rule["sourceRanges"], json!(["198.51.100.0/24"]));
}
