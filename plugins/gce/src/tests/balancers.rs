//! What a Service's balancer looks like, and what it refuses to do.

use serde_json::{Value, json};
use wasm_ccm_sdk::{
    Balancer, Ensured, Failure, Family, Ingress, LoadBalancers, Port, Progress, Service,
};
use wasm_ccm_sim::gce::Fault;

use super::*;

pub const CLUSTER: &str = "0123456789abcdef";
pub const REGION: &str = "regions/us-central1";
const MOST_PASSES: usize = 60;

pub fn port(port: u16) -> Port {
    Port { name: String::new(), protocol: "TCP".into(), port, node_port: 30000, app_protocol: None }
}

pub fn service(number: u8) -> Service {
    let uid = format!("{number:08}-1111-4111-8111-111111111111");
    let service = Service::new("shop", &format!("web{number}"), &uid);
    Service { cluster_id: Some(CLUSTER.into()), ports: vec![port(80)], ..service }
}

pub fn annotate(service: &mut Service, key: &str, value: &str) {
    service.annotations.push((key.into(), value.into()));
}

pub fn internal(mut service: Service) -> Service {
    annotate(&mut service, "networking.gke.io/load-balancer-type", "Internal");
    service
}

impl World {
    pub fn with_three_zones(settings: &str) -> (Self, Vec<Node>) {
        let world = World::new(settings);
        let nodes = [("w1", A), ("w2", B), ("w3", C)].map(|(name, zone)| world.node(name, zone).1);
        (world, nodes.into())
    }

    /// The balancer without the notes for the host. A refusal reads as a failure.
    pub fn ensure(&self, service: &Service, nodes: &[Node]) -> Result<Balancer, Failure> {
        let mut balancer = self.finish(service, nodes)?;
        if let Some(refusal) = note(&balancer, "refused") {
            return Err(Failure::permanent(refusal));
        }
        balancer.warnings.retain(|warning| !warning.reason.starts_with("wasm-ccm.io/"));
        Ok(balancer)
    }

    pub fn finish(&self, service: &Service, nodes: &[Node]) -> Result<Balancer, Failure> {
        for _ in 0..MOST_PASSES {
            self.host.advance(Duration::from_secs(2));
            if let Ensured::Ready(balancer) = self.plugin.ensure(service, nodes)? {
                return Ok(balancer);
            }
        }
        panic!("still {:?}", self.plugin.ensure(service, nodes));
    }

    pub fn ip(&self, service: &Service, nodes: &[Node]) -> String {
        self.ensure(service, nodes).unwrap().ingress.remove(0).ip.unwrap()
    }

    pub fn warnings(&self, service: &Service, nodes: &[Node]) -> String {
        let warnings = self.ensure(service, nodes).unwrap().warnings;
        warnings
            .iter()
            .map(|w| format!("{}: {}", w.reason, w.message))
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn delete(&self, service: &Service) {
        let is_done = |_| {
            self.host.advance(Duration::from_secs(2));
            self.plugin.delete(service).unwrap() == Progress::Done
        };
        assert!((0..MOST_PASSES).any(is_done));
    }

    pub fn rule(&self, service: &Service) -> Value {
        self.part("forwardingRules", service)
    }

    fn part(&self, kind: &str, service: &Service) -> Value {
        self.cloud.get(&format!("{REGION}/{kind}/{}", service.balancer_name)).unwrap_or_default()
    }

    /// The names of the machines that get the Service's traffic.
    pub fn members(&self, service: &Service) -> Vec<String> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let rule = self.rule(service);
        let get =
            |link: &Value| link.as_str().and_then(|link| self.cloud.get(link)).unwrap_or_default();
        let backends = list(&get(&rule["backendService"])["backends"]);
        let holders =
            backends.iter().map(|backend| get(&backend["group"])).chain([get(&rule["target"])]);
        let links = holders.flat_map(|holder| list(&holder["instances"]));
        let mut names: Vec<String> =
            links.map(|link| crate::names::last(link.as_str().unwrap()).into()).collect();
        names.sort();
        names
    }
}

pub fn note(balancer: &Balancer, name: &str) -> Option<String> {
    let found = balancer.warnings.iter().find(|it| it.reason == format!("wasm-ccm.io/{name}"));
    found.map(|note| note.message.clone())
}

pub fn firewall_of(service: &Service) -> String {
    format!("global/firewalls/k8s-fw-{}", service.balancer_name)
}

#[test]
fn usable_nodes_of_all_zones_are_backends_and_the_others_get_a_warning() {
    for service in [service(1), internal(service(1))] {
        let (world, mut nodes) = World::with_three_zones("");
        let ((destroyed, gone), (_, late)) = (world.node("w4", B), world.node("w5", B));
        world.cloud.destroy(&destroyed);
        nodes.extend([gone, Node::new("w5"), world.node("w6", "europe-west1-b").1]);
        let unknown_project = Some(format!("gce://404/{B}/w7"));
        nodes.push(Node { provider_id: unknown_project, ..Node::new("w7") });
        let warnings = world.warnings(&service, &nodes);
        for expected in ["no instance found: w4", "ID yet: w5, w7", "project and region: w6"] {
            assert!(warnings.contains(expected), "{warnings}");
        }
        assert_eq!(world.members(&service), ["w1", "w2", "w3"]);
        nodes[4] = late;
        world.ip(&service, &nodes[1..]);
        assert_eq!(world.members(&service), ["w2", "w3", "w5"]);
    }
}

#[test]
fn more_nodes_than_one_write_or_group_takes() {
    let world = World::new("");
    let nodes: Vec<Node> = (0..1203).map(|i| world.node(&format!("w{i:04}"), B).1).collect();
    assert_eq!(world.warnings(&service(1), &nodes), "");
    assert_eq!(world.members(&service(1)).len(), 1203);
    assert!(world.warnings(&internal(service(2)), &nodes).ends_with("w1004 and 198 more"));
    let members = world.members(&service(2));
    assert_eq!(members.len(), 1000);
    // A machine that sorts first takes no member's place.
    let nodes = [nodes, vec![world.node("w", B).1]].concat();
    world.ip(&internal(service(2)), &nodes);
    assert_eq!(world.members(&service(2)), members);
}

#[test]
fn drift_is_repaired_and_tuning_is_kept() {
    let (world, nodes) = World::with_three_zones("");
    let web = Service {
        ports: [443, 80, 81].map(port).into(),
        source_ranges: vec!["192.0.2.7/24".into()],
        ..service(1)
    };
    let ip = world.ip(&web, &nodes);
    let (firewall, check) =
        (firewall_of(&web), format!("global/httpHealthChecks/k8s-{CLUSTER}-node"));
    let intact = world.cloud.get(&firewall).unwrap();
    assert_eq!(intact["allowed"], json!([{"IPProtocol": "tcp", "ports": ["80-81", "443"]}]));
    assert_eq!(
        [&intact["sourceRanges"], &intact["targetTags"]],
        [&json!(["192.0.2.0/24"]), &json!(["w"])]
    );
    assert_eq!(world.rule(&web)["portRange"], "80-443");

    for (field, value) in [("targetTags", json!(["x"])), ("sourceRanges", json!(["0.0.0.0/0"]))] {
        world.cloud.edit(&firewall, |firewall| firewall[field] = value);
        assert_eq!(world.ip(&web, &nodes), ip);
        assert_eq!(world.cloud.get(&firewall).unwrap(), intact);
    }
    world.cloud.edit(&firewall, |firewall| firewall["sourceTags"] = json!(["x"]));
    world.ip(&web, &nodes);
    assert!(world.cloud.get(&firewall).unwrap()["sourceTags"][0].is_null());
    world
        .cloud
        .edit(&check, |check| (check["port"], check["checkIntervalSec"]) = (json!(1), json!(30)));
    world.ip(&web, &nodes);
    let check = world.cloud.get(&check).unwrap();
    assert_eq!([&check["port"], &check["checkIntervalSec"]], [10256, 30]);
}

#[test]
fn a_static_address_is_used_with_its_tier_and_never_released() {
    let (world, nodes) = World::with_three_zones("");
    let address = json!({"name": service(1).balancer_name, "networkTier": "STANDARD"});
    let address = world.cloud.insert(&format!("{REGION}/addresses"), address);
    let mut web =
        Service { requested_ip: address["address"].as_str().map(Into::into), ..service(1) };
    for extra in [443, 8443] {
        web.ports.push(port(extra));
        assert_eq!(address["address"], world.ip(&web, &nodes));
    }
    annotate(&mut web, "cloud.google.com/network-tier", "Premium");
    assert!(world.ensure(&web, &nodes).unwrap_err().message.contains("another tier"));
    world.delete(&web);
    assert_eq!(world.cloud.snapshot().into_values().collect::<Vec<_>>(), [address]);
}

#[test]
fn an_internal_balancer_takes_its_subnet_address_and_global_access() {
    let (world, nodes) = World::with_three_zones("");
    let subnet = json!({"name": "front", "network": "global/networks/default", "ipCidrRange": "10.9.0.0/24"});
    world.cloud.insert(&format!("{REGION}/subnetworks"), subnet);
    let mut web = internal(service(1));
    assert!(world.ip(&web, &nodes).starts_with("10.128."));
    annotate(&mut web, "networking.gke.io/internal-load-balancer-subnet", "front");
    annotate(&mut web, "networking.gke.io/internal-load-balancer-allow-global-access", "true");
    web.requested_ip = Some("10.9.0.77".into());
    assert_eq!(world.ip(&web, &nodes), "10.9.0.77");
    assert_eq!(world.rule(&web)["allowGlobalAccess"], true);

    world
        .cloud
        .edit("global/networks/default", |network| network["autoCreateSubnetworks"] = json!(false));
    assert!(world.ip(&internal(service(2)), &nodes).starts_with("10.128."));
}

#[test]
fn what_is_not_honoured_is_said() {
    let (world, mut nodes) = World::with_three_zones("");
    let untagged = [node_of(&world.cloud.add(Vm { tags: Vec::new(), ..Vm::new("bare", B) }))];
    assert!(world.ensure(&service(1), &untagged).unwrap_err().message.contains("node-tags"));
    nodes.extend(untagged);
    let mut web = Service { families: vec![Family::Ipv4, Family::Ipv6], ..service(1) };
    annotate(&mut web, "networking.gke.io/load-balancer-typ", "Internal");
    annotate(&mut web, "networking.gke.io/internal-load-balancer-subnet", "front");
    let warnings = world.warnings(&web, &nodes);
    for expected in ["IPv6NotSupported", "did you mean", "is for internal", "gce.conf: bare"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    annotate(&mut web, "networking.gke.io/load-balancer-type", "External");
    for (key, value) in [
        ("cloud.google.com/l4-rbs", "enabled"),
        ("cloud.google.com/l4-rbs", "true"),
        ("cloud.google.com/load-balancer-type", "Internal"),
        ("alpha.cloud.google.com/load-balancer-backend-shared", "true"),
    ] {
        let mut web = web.clone();
        annotate(&mut web, key, value);
        assert!(world.warnings(&web, &nodes).contains(&format!("{key} is ignored")), "{key}");
    }
}

#[test]
fn what_belongs_to_another_service_or_controller_is_never_touched() {
    let (world, nodes) = World::with_three_zones("alpha-features = ILBSubsets");
    world.ip(&service(1), &nodes);
    let before = world.cloud.snapshot();
    let namesake = Service { name: "other".into(), ..service(1) };
    assert!(world.ensure(&namesake, &nodes).unwrap_err().message.contains("Service shop/web1"));
    world.delete(&namesake);
    world.delete(&Service { cluster_id: Some("f00d".into()), ..service(2) });

    let mut for_gke = service(3);
    annotate(&mut for_gke, "cloud.google.com/l4-rbs", "enabled");
    for service in [for_gke, internal(service(4))] {
        assert!(matches!(world.plugin.ensure(&service, &nodes), Ok(Ensured::NotMine(_))));
    }
    assert_eq!(world.cloud.snapshot(), before);
}

#[test]
fn shared_parts_survive_a_neighbours_pass_while_their_first_user_is_being_built() {
    let (world, nodes) = World::with_three_zones("");
    world.ip(&service(1), &nodes);
    world.cloud.set_operation_time(Duration::from_secs(15));
    while !matches!(world.plugin.ensure(&internal(service(2)), &nodes), Ok(Ensured::Ready(_))) {
        world.ip(&service(1), &nodes);
        assert!(world.cloud.writes().iter().all(|write| write.starts_with("POST")));
        assert!(world.cloud.writes().len() < 20);
    }
    assert_eq!(world.members(&service(2)), ["w1", "w2", "w3"]);
}

#[test]
fn on_shared_vpc_only_a_forbidden_firewall_is_left_to_an_administrator() {
    let world = World::new("network-project-id = hub");
    world.cloud.add_project("hub", "42");
    let nodes =
        [node_of(&world.cloud.add(Vm { network_project: Some("hub".into()), ..Vm::new("w1", B) }))];
    let firewall_writes = |fault: Fault| fault.on("firewalls").method("POST");
    world.cloud.inject(firewall_writes(Fault::error(403, "rateLimitExceeded")).times(1));
    world.cloud.inject(firewall_writes(Fault::status(403)));
    assert!(world.ensure(&service(1), &nodes).unwrap_err().retry_after_ms.is_some());
    let warnings = world.warnings(&service(1), &nodes);
    assert!(
        warnings.contains("firewall-rules create k8s-fw-a0")
            && warnings.contains("--allow=tcp:80 ")
    );
    world.cloud.clear_faults();
    assert_eq!(world.warnings(&service(1), &nodes), "");
    assert_eq!(world.cloud.list("projects/hub/global/firewalls").len(), 2);
}

#[test]
fn finding_no_balancer_in_the_wrong_project_is_not_a_deletion() {
    let world = World::new("project-id = second");
    world.cloud.add_project("second", "42");
    let options = vec![("provider-ids".into(), world.node("w1", B).0.provider_id())];
    let failure = world.plugin.delete(&Service { options, ..service(1) }).unwrap_err();
    assert!(failure.message.contains("in project demo-project, not in second"), "{failure:?}");
}

#[test]
fn a_rule_is_not_given_up_for_an_address_or_ports_that_are_taken() {
    let (world, nodes) = World::with_three_zones("");
    let address = world.cloud.insert(&format!("{REGION}/addresses"), json!({"name": "front"}));
    let requested_ip = address["address"].as_str().map(String::from);
    world.ip(&Service { requested_ip: requested_ip.clone(), ..service(2) }, &nodes);
    world.ip(&service(1), &nodes);
    let wish = |ports: &[u16]| Service {
        requested_ip: requested_ip.clone(),
        ports: ports.iter().copied().map(port).collect(),
        ..service(1)
    };
    for (taken, free) in [(wish(&[80]), wish(&[443])), (wish(&[22, 443]), wish(&[81, 443]))] {
        let before = world.rule(&taken);
        assert!(world.ensure(&taken, &nodes).unwrap_err().message.contains("is in use by"));
        assert_eq!(world.rule(&taken), before);
        assert_eq!(address["address"], world.ip(&free, &nodes));
    }
}

#[test]
fn an_internal_balancer_on_a_legacy_network_has_no_subnet_and_keeps_its_address() {
    let (world, nodes) = World::with_three_zones("");
    world.cloud.edit("global/networks/default", |network| {
        (network["IPv4Range"], network["autoCreateSubnetworks"]) =
            (json!("10.0.0.0/8"), Value::Null);
    });
    for node in &nodes {
        let at = wasm_ccm_sdk::provider_id::ProviderId::<crate::names::Location>::of(node).own();
        let detach = |vm: &mut Value| vm["networkInterfaces"][0]["subnetwork"] = json!("");
        world.cloud.edit(&at.unwrap().path(), detach);
    }
    let mut web = internal(service(1));
    let ip = world.ip(&web, &nodes);
    assert_eq!(world.members(&web), ["w1", "w2", "w3"]);

    world.cloud.clear_log();
    annotate(&mut web, "networking.gke.io/internal-load-balancer-subnet", "front");
    annotate(&mut web, "networking.gke.io/internal-load-balancer-allow-global-access", "true");
    assert_eq!(world.warnings(&web, &nodes).matches("a legacy network has no").count(), 2);
    let outside = Service { requested_ip: Some("192.0.2.1".into()), ..web.clone() };
    assert!(world.ensure(&outside, &nodes).unwrap_err().message.contains("no free address"));
    assert_eq!(world.cloud.writes(), [""; 0]);

    web.ports.push(port(443));
    assert_eq!(world.ip(&web, &nodes), ip);
    // As after a stop between the two writes that replace the rule.
    world.cloud.remove(&format!("{REGION}/forwardingRules/{}", web.balancer_name));
    web.ingress = vec![Ingress { ip: Some(ip.clone()), hostname: None, proxy: false }];
    assert_eq!(world.ip(&web, &nodes), ip);
    web.requested_ip = Some("10.9.0.7".into());
    assert_eq!(world.ip(&web, &nodes), "10.9.0.7");
    world.delete(&web);
    assert!(world.cloud.snapshot().is_empty());
}

#[test]
fn parts_without_a_description_stay_with_the_service_that_has_the_rule() {
    let (world, nodes) = World::with_three_zones("");
    let web = Service { health_check_node_port: Some(32000), ..internal(service(1)) };
    world.ip(&web, &nodes);
    let before = world.cloud.snapshot();
    world.delete(&Service { name: "other".into(), ..web });
    assert_eq!(world.cloud.snapshot(), before);
}

#[test]
fn a_backend_stays_while_its_node_has_a_foreign_provider_id() {
    for (id, why) in [
        ("k3s://w1", "is not GCE's: w1"),
        ("gce://other-project/us-central1-a/w1", "project and region: w1"),
    ] {
        let (world, mut nodes) = World::with_three_zones("");
        world.ip(&service(1), &nodes);
        nodes[0].provider_id = Some(id.into());
        assert!(world.warnings(&service(1), &nodes).ends_with(why));
        assert_eq!(world.members(&service(1)), ["w1", "w2", "w3"]);
    }
}

#[test]
fn a_group_of_gkes_stays_attached_while_its_zone_cannot_be_listed() {
    let (mut world, nodes) = World::with_three_zones("node-tags = w");
    let web = internal(service(1));
    world.ip(&web, &nodes);
    world.plugin.config.alpha_features.push("SkipIGsManagement".into());
    world.cloud.set_unreachable(C, true);
    world.cloud.inject(Fault::status(503).on("aggregated/instances"));
    world.ip(&web, &nodes[..2]);
    assert_eq!(world.members(&web), ["w1", "w2", "w3"]);
}
